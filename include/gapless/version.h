/* The release that these headers belong to, for C and C++. */
#ifndef GAPLESS_VERSION_H
#define GAPLESS_VERSION_H

/* NOLINTBEGIN(modernize-macro-to-enum): the preprocessor must be able to test them. */
#define GAPLESS_VERSION_MAJOR 0
#define GAPLESS_VERSION_MINOR 2
#define GAPLESS_VERSION_PATCH 0
/* NOLINTEND(modernize-macro-to-enum) */

/* The three as one number, which grows with each release: 0.2.0 is 200, and 1.2.3 is 10203. */
#define GAPLESS_VERSION \
  (10000 * GAPLESS_VERSION_MAJOR + 100 * GAPLESS_VERSION_MINOR + GAPLESS_VERSION_PATCH)

#endif
