"""Under dask-cuda and a real RMM pool, and RMM from C++."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conftest import need, need_module

pytestmark = pytest.mark.gpu

MIB = 1 << 20


def cuda_cluster(folder, **limits):
    return need_module("dask_cuda", on_gpu=True).LocalCUDACluster(
        n_workers=1,
        host="127.0.0.1",
        protocol="gapless",
        preload=["gapless.dask"],
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder),
        **limits,
    )


def spill_state(dask_worker):
    data = dask_worker.data
    return type(data).__name__, data._gpu_limit, len(data.slow), data._on_gpu.held_bytes


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"device_memory_limit": "100MiB"}, 100 * MIB),
        ({"rmm_pool_size": "128MiB", "rmm_maximum_pool_size": "256MiB"}, int(0.6 * 256 * MIB)),
    ],
    ids=["device_memory_limit", "rmm"],
)
def test_a_worker_holds_four_times_what_it_may_allocate(tmp_path, limits, expected):
    def make(seed):
        import cupy
        import rmm
        from rmm.allocators.cupy import rmm_cupy_allocator

        with cupy.cuda.using_allocator(rmm_cupy_allocator):
            values = cupy.arange(seed, seed + 4 * MIB)
        return values if seed % 2 else rmm.DeviceBuffer(ptr=values.data.ptr, size=values.nbytes)

    def last_of(value):
        return int(__import__("cupy").asarray(value).view("i8")[-1])

    with cuda_cluster(tmp_path, **limits) as cluster, cluster.get_client() as client:
        values = client.map(make, range(32))
        need_module("distributed", on_gpu=True).wait(values)
        ((kind, limit, spilled, held),) = client.run(spill_state).values()
        assert (kind, limit) == ("SpillingData", expected)
        assert held == (32 - spilled) * 32 * MIB <= limit
        np.testing.assert_array_equal(
            client.gather(client.map(last_of, values)), np.arange(32) + 4 * MIB - 1
        )


PROGRAM = """
#include <gapless/gapless.hpp>
#include <rmm/cuda_stream.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/mr/statistics_resource_adaptor.hpp>

#include <cstdio>

int main() {
  rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, 1 << 20, 32 << 20};
  rmm::mr::statistics_resource_adaptor counted{pool};
  rmm::cuda_stream owner;
  cudaStream_t const stream = owner.value();
  auto const from_rmm = gapless::allocator_from(rmm::device_async_resource_ref{counted});
  gapless::context const gpu{gapless::device::cuda(), {.allocator = from_rmm}};
  {
    gapless::buffer const values = gpu.allocate(4 << 20, stream);
    gapless::mutable_array_view const view{values.data(), gapless::dtype::int32, {1 << 20}};
    cudaMemsetAsync(values.data(), 7, values.size(), stream);
    gapless::compressed_array const frame = gpu.compress(view, {}, stream);
    cudaMemsetAsync(values.data(), 0, values.size(), stream);
    gpu.decompress(frame, view, stream);
    gpu.check(stream);
    int last = 0;
    cudaMemcpy(&last, values.data() + values.size() - 4, 4, cudaMemcpyDefault);
    std::printf("%x %d\\n", last, counted.get_bytes_counter().value >= 8 << 20);
  }
  gpu.check(stream);
  std::printf("%ld\\n", counted.get_bytes_counter().value);
  try {
    (void)gapless::context{gapless::device::cuda(), {.allocator = gapless::allocator_from(pool)}}
        .allocate(64 << 20, stream);
  } catch (rmm::out_of_memory const&) {
    std::puts("full");
  }
}
"""


def test_a_cpp_program_takes_its_frames_from_an_rmm_pool(run):
    need(shutil.which("nvcc"), "needs nvcc on the PATH", on_gpu=True)
    flags = shlex.split(run("config --cflags --libs").replace("-Wl,-rpath,", "-Xlinker=-rpath="))
    for name in ("librmm", "rapids_logger"):
        root = Path(need_module(name, on_gpu=True).__file__).parent
        flags += [f"-I{root}/include", f"-I{root}/include/rapids", f"-L{root}/lib64"]
        flags += [f"-Xlinker=-rpath={root}/lib64", f"-l{name.removeprefix('lib')}"]
    Path("pool.cpp").write_text(PROGRAM)
    subprocess.run(["nvcc", "-std=c++20", "pool.cpp", *flags, "-o", "pool"], check=True)
    printed = subprocess.run(["./pool"], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["7070707", "1", "0", "full"]
