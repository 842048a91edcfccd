"""Adds errors of rounding's size to a run, to see how far training carries them."""

from collections.abc import Iterable
from typing import Any

import torch

from syncscope.inside.trial.protocol import FLOAT32_ERROR
from syncscope.inside.trial.sketches import plain, rounding_of

_PATTERN = 1_000_003


class Disturbance:
    """It draws from generators of its own, so the program's random numbers stay the same."""

    def __init__(self, seed: int, size: float) -> None:
        self.size = size
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}
        self._patterns: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}
        self._added: list[tuple[torch.Tensor, torch.Tensor]] = []

    def shift(self, parameters: Iterable[Any]) -> None:
        """Until `restore`. A weight rounds the same way in every step, so its error does not average out."""
        with torch.no_grad():
            for index, weight in enumerate(_floats(parameters)):
                error = weight * self._pattern(weight, index) * self.size
                if weight.element_size() < 4:  # Exactly what is added, or taking it off would leave a trace.
                    error = (weight + error) - weight
                self._added.append((weight.add_(error), error))

    def restore(self) -> None:
        with torch.no_grad():
            while self._added:
                weight, error = self._added.pop()
                if weight.untyped_storage().size():
                    weight.sub_(error)

    def kick(self, parameters: Iterable[Any]) -> None:
        """Once and for good, before steps that are timed and can bear no hook."""
        with torch.no_grad():
            for weight in _floats(parameters):
                weight.addcmul_(weight, self._noise(weight), value=max(FLOAT32_ERROR, rounding_of(weight)))

    def blur(self, output: Any) -> Any:
        """A layer's output, and its gradient. It saves no tensor, which gradient checkpointing would count."""
        if type(output) is tuple and output:
            return (self.blur(output[0]), *output[1:])
        if type(output) is not torch.Tensor or plain(output) is None or not output.is_floating_point():
            return output
        blurred: Any = output + self._error_of(output)
        if blurred.requires_grad:
            blurred.register_hook(lambda grad: grad if plain(grad) is None else grad + self._error_of(grad))
        return blurred

    def _error_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._noise(tensor).mul_(tensor.detach()).mul_(self.size).nan_to_num_(0, 0, 0)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        if like.device not in self._generators:
            self._generators[like.device] = torch.Generator(like.device).manual_seed(self._seed)
        return torch.empty_like(like).uniform_(-1, 1, generator=self._generators[like.device])

    def _pattern(self, weight: torch.Tensor, index: int) -> torch.Tensor:
        start = index * 7919 % _PATTERN
        if (kind := (weight.device, weight.dtype)) not in self._patterns:
            self._patterns[kind] = self._noise(weight.new_empty(_PATTERN))
        pattern = self._patterns[kind]
        if (end := start + weight.numel()) > _PATTERN:
            pattern = pattern.repeat(end // _PATTERN + 1)
        return pattern[start:end].view(weight.shape)


def _floats(parameters: Iterable[Any]) -> list[torch.Tensor]:
    """Through `data`, since autograd refuses a backward pass over weights that it knows to have changed."""
    weights = (plain(each) for each in parameters)
    return [each.data for each in weights if each is not None and each.is_floating_point()]
