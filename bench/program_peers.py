"""The steps of each program in PyTorch, with ops that a CUDA graph can hold.

Each function takes the NumPy object, and what makes a tensor of an array. A step takes the request
and the state, and gives the answers and then the next state.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Steps(NamedTuple):
    step: Callable[..., tuple[Any, ...]]
    state: tuple[Any, ...] = ()


def _solve(a: Any, b: Any) -> Any:
    return torch.linalg.solve_ex(a, b).result


def _solve_by_cholesky(a: Any, b: Any) -> Any:
    lower, solve = torch.linalg.cholesky_ex(a).L, torch.linalg.solve_triangular
    return solve(lower.T, solve(lower, b, upper=False), upper=True)


def kalman(own: Any, tensor: Callable[[Any], Any], solve: Any = _solve) -> Steps:
    f, h, q, r = map(tensor, (own.F, own.H, own.Q, own.R))

    def step(z: Any, x: Any, p: Any, rejected: Any) -> tuple[Any, ...]:
        x, p = f @ x, torch.addmm(q, f @ p, f.T)
        innovation, hp = torch.addmv(z, h, x, alpha=-1), h @ p
        # One solve does for both of NumPy's.
        solved = solve(torch.addmm(r, hp, h.T), torch.cat([innovation[:, None], hp], 1))
        distance, gain = (innovation * solved[:, 0]).sum(), solved[:, 1:].T
        is_far = distance > 60.0
        x = torch.where(is_far, x, torch.addmv(x, gain, innovation))
        p = torch.where(is_far, p, torch.addmm(p, gain, hp, alpha=-1))
        return x, distance, x, p, rejected + is_far

    return Steps(step, (tensor(own.x), tensor(own.P), tensor(own.rejected)))


def mppi(own: Any, tensor: Callable[[Any], Any]) -> Steps:
    def step(observed: Any, plan: Any) -> tuple[Any, ...]:
        noise = 4 * torch.randn(30, 4096, device=plan.device)
        forces, cost = (plan[:, None] + noise).clamp(-10, 10), torch.zeros_like(noise[0])
        x, v, angle, spin = observed
        for force in forces:
            s, c = angle.sin(), angle.cos()
            push = (force + 0.05 * spin * spin * s) / 1.1
            turn = (9.8 * s - c * push) / (0.5 * (4 / 3 - 0.1 * c * c / 1.1))
            x, v = x + 0.02 * v, v + 0.02 * (push - 0.05 * turn * c / 1.1)
            angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
            cost += x**2 + 0.1 * v**2 + 50 * angle**2 + 0.5 * spin**2
        plan = torch.addmv(plan, noise, (cost / -10).softmax(0))
        return plan[0], torch.nn.functional.pad(plan[1:], (0, 1))

    return Steps(step, (tensor(own.plan),))


def fir(own: Any, tensor: Callable[[Any], Any]) -> Steps:
    response = tensor(own.response)

    def step(block: Any, tail: Any) -> tuple[Any, ...]:
        y = torch.fft.irfft(torch.fft.rfft(block, 1024) * response)
        return y[:512] + tail, y[512:]

    return Steps(step, (tensor(own.tail),))


def nearest(own: Any, tensor: Callable[[Any], Any]) -> Steps:
    points, norms = tensor(own.points), tensor(own.norms)

    def step(query: Any) -> tuple[Any, ...]:
        return (torch.addmv(norms, points, query, alpha=-2).topk(10, largest=False).indices,)

    return Steps(step)


def optics(own: Any, tensor: Callable[[Any], Any]) -> Steps:
    control, dark, offsets = map(tensor, (own.control, own.dark, own.offsets))

    def step(frame: Any, command: Any) -> tuple[Any, ...]:
        spots = (frame.float() - dark).relu().reshape(16, 4, 16, 4)
        flux = spots.sum((1, 3)) + 1e-6
        moments = torch.stack([spots.sum(1) @ offsets, offsets @ spots.sum(3)])
        slopes = (moments / flux).ravel()
        command = torch.addmv(command, control, slopes, beta=own.leak, alpha=-own.gain).clamp(-1, 1)
        return command, command

    return Steps(step, (tensor(own.command),))


PEERS: dict[str, dict[str, Callable[..., Steps]]] = {
    "kalman": {
        "PyTorch graph": kalman,
        "PyTorch graph, by Cholesky": functools.partial(kalman, solve=_solve_by_cholesky),
    },
    "mppi": {"PyTorch graph": mppi},
    "fir": {"PyTorch graph": fir},
    "nearest": {"PyTorch graph": nearest},
    "optics": {"PyTorch graph": optics},
}
