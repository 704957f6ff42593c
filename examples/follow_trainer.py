"""One process trains a model, and another keeps a bf16 copy up to date from the changes alone.

Both run on this machine, on its GPU if it has one, and talk through `torch.distributed` over the
loopback interface. The follower ends by checking that its weights are the trainer's, bit for bit.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector

import gapless

TRAINER = 0
WIDTH = 512


def make_model(device: str) -> nn.Module:
    torch.manual_seed(0)  # so both start from the same weights, as if from one checkpoint
    layers = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
    return nn.Sequential(*layers).to(device)


def bf16_weights(model: nn.Module) -> list[torch.Tensor]:
    return [weight.detach().bfloat16() for weight in model.parameters()]


def bits_of(weights: list[torch.Tensor]) -> torch.Tensor:
    return parameters_to_vector(weights).view(torch.uint8)


def send_changes(new: list[torch.Tensor], old: list[torch.Tensor]) -> int:
    """Broadcasts the frames' sizes and then the frames, and returns the bytes that this took."""
    changes = gapless.compress_many(new, reference=old)
    sizes = torch.tensor([change.nbytes for change in changes])
    message = torch.cat([change.frame[: change.nbytes] for change in changes])
    dist.broadcast(sizes, TRAINER)
    dist.broadcast(message, TRAINER)
    return sizes.nbytes + message.nbytes


def receive_changes(weights: list[torch.Tensor]) -> None:
    """Updates `weights` in place."""
    sizes = torch.empty(len(weights), dtype=torch.int64)
    dist.broadcast(sizes, TRAINER)
    message = torch.empty(int(sizes.sum()), dtype=torch.uint8, device=weights[0].device)
    dist.broadcast(message, TRAINER)
    frames = message.split(sizes.tolist())
    descriptors = [gapless.Descriptor("bfloat16", w.shape, codec="difference") for w in weights]

    # A damaged frame or a missed step is found here, before any weight has changed.
    for frame, descriptor, weight in zip(frames, descriptors, weights, strict=True):
        gapless.verify(frame, descriptor, reference=weight)
    gapless.check()
    gapless.decompress_many(frames, descriptors, reference=weights, out=weights)


def train(steps: int, device: str) -> None:
    model = make_model(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    old = bf16_weights(model)
    whole = sum(weight.nbytes for weight in old)
    for step in range(1, steps + 1):
        inputs = torch.randn(64, WIDTH, device=device)
        nn.functional.mse_loss(model(inputs), inputs.sin()).backward()
        optimizer.step()
        optimizer.zero_grad()

        new = bf16_weights(model)
        sent = send_changes(new, old)
        old = new
        print(f"step {step}: sent {sent:,} bytes in place of {whole:,}", flush=True)
    dist.broadcast(bits_of(old), TRAINER)  # only for the follower's last check


def follow(steps: int, device: str) -> None:
    model = make_model(device).bfloat16().requires_grad_(False)
    weights = list(model.parameters())
    for _ in range(steps):
        receive_changes(weights)

    expected = torch.empty_like(bits_of(weights))
    dist.broadcast(expected, TRAINER)
    if not torch.equal(bits_of(weights), expected):
        sys.exit("the follower's weights differ from the trainer's")
    print("the follower's weights are identical to the trainer's")


def run(rank: int, meeting: Path, steps: int, device: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=2)
    (train if rank == TRAINER else follow)(steps, device)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    # The processes meet through a file, because PyTorch's TCP store listens on every interface.
    with tempfile.TemporaryDirectory() as folder:
        arguments = Path(folder) / "meeting", options.steps, options.device
        torch.multiprocessing.spawn(run, arguments, nprocs=2)


if __name__ == "__main__":
    main()
