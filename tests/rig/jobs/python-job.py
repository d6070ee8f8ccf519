"""Pins memory with the real HIP runtime, and starts children in the way that is named."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time


def use_gpu() -> None:
    hip = ctypes.CDLL("libamdhip64.so.6")
    buffer = ctypes.c_void_p()
    if hip.hipHostMalloc(
        ctypes.byref(buffer), ctypes.c_size_t(8 << 20), 0
    ) or hip.hipStreamSynchronize(None):
        sys.exit("HIP failed")


def start_child(way: str) -> None:
    if way != "subprocess":
        child = multiprocessing.Process(target=os.getpid)
        child.start()
        child.join()
    if way != "multiprocessing":
        subprocess.run(["true"], check=True, preexec_fn=os.setsid if way == "subprocess" else None)


def main(way: str) -> None:
    multiprocessing.set_start_method("forkserver" if way == "cured" else "fork")
    use_gpu()
    for _ in range(8):
        start_child(way)
        time.sleep(0.1)


if __name__ == "__main__":
    main(sys.argv[1])
