"""Times the steps of a PyTorch loop, and merges them into PyTorch's own profiler trace.

    python pytorch_steps.py FOLDER

It trains on the CPU while the simulator plays an eviction storm. On an AMD GPU, move the model and
the data there, and pass `synchronize=torch.cuda.synchronize` in place of `simulate`.
"""

import subprocess
import sys
from pathlib import Path

import torch

import kfd_events


def main(folder: Path) -> None:
    recording, theirs, merged = (folder / name for name in ("job.kfd", "torch.json", "both.json"))
    layers = [torch.nn.Linear(1024, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(2048, 1024), torch.randn(2048, 1)

    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace,
        kfd_events.Profiler(simulate="eviction-storm", record=recording) as profiler,
    ):
        for name, parameter in model.named_parameters():
            profiler.name_buffer(parameter, name)
        for number in range(5):
            with profiler.region("step") as step:
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(inputs), targets).backward()
                optimizer.step()
            stopped = f"{'' if step.complete else 'at least '}{step.stall_ns / 1e6:.1f}"
            print(f"step {number}: stopped {stopped} of {step.total_ns / 1e6:.1f} ms")

    print(f"\n{profiler.report_text()}")
    trace.export_chrome_trace(str(theirs))
    subprocess.run(["kfd-watch", "trace", recording, "--merge", theirs, "-o", merged], check=True)
    print(f"open {merged} in Perfetto")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: pytorch_steps.py FOLDER")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1]))
