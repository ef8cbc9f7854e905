"""Peers from PyTorch and CuPy, where they are installed and can use JAX's kind of device."""

from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from harness.libraries import Library
from harness.peers import Peer, normal_equations


class OptionalPeers(NamedTuple):
    normal: tuple[Peer, ...] = ()
    orthogonal: tuple[Peer, ...] = ()


def torch_peers(platform: str) -> OptionalPeers:
    if not find_spec("torch"):
        return OptionalPeers()
    import torch

    if platform == "cpu":
        device, synchronize = "cpu", torch.cpu.synchronize
    elif platform == "gpu" and torch.cuda.is_available():
        device, synchronize = "cuda", torch.cuda.synchronize
    else:
        return OptionalPeers()

    torch.set_float32_matmul_precision("highest")
    library = Library(
        put=lambda array: torch.from_numpy(array).to(device),
        wait=lambda _: synchronize(),
        fetch=lambda tensor: tensor.cpu().numpy(),
    )

    def cholesky(X: Any, y: Any) -> Any:
        # The `_ex` form does not stop to tell the host whether it succeeded.
        factor, _ = torch.linalg.cholesky_ex(X.mT @ X)
        return torch.cholesky_solve(X.mT @ y[..., None], factor)[..., 0]

    def lstsq(X: Any, y: Any) -> Any:
        return torch.linalg.lstsq(X, y[..., None], driver="gels").solution[..., 0]

    return OptionalPeers(
        normal=(
            Peer("torch cholesky", cholesky, library),
            Peer("torch lu", partial(normal_equations, torch), library),
        ),
        orthogonal=(Peer("torch lstsq", lstsq, library, slow=True),),
    )


def cupy_peers(platform: str) -> OptionalPeers:
    if platform != "gpu" or not find_spec("cupy"):
        return OptionalPeers()
    import cupy

    library = Library(
        put=cupy.asarray, wait=lambda _: cupy.cuda.Device().synchronize(), fetch=cupy.asnumpy
    )
    return OptionalPeers(normal=(Peer("cupy lu", partial(normal_equations, cupy), library),))
