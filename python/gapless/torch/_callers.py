"""Knowing another library by the call stack, where its call is the same as anyone else's."""

import inspect


def called_from(*functions: str) -> bool:
    """Whether one of these, each given as "module.function", is waiting for this call."""
    frame = inspect.currentframe()
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" in functions:
            return True
        frame = frame.f_back
    return False
