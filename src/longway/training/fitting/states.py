"""State dicts: joining several into one, and loading them with a plain error."""

from collections.abc import Mapping

from torch import Tensor, nn

from longway.errors import DataError

State = Mapping[str, Tensor]


def nested(**parts: State) -> dict[str, Tensor]:
    """One state, in which the keys of each part begin with its name and a dot."""
    return {f"{name}.{key}": value for name, part in parts.items() for key, value in part.items()}


def part_of(state: State, name: str) -> dict[str, Tensor]:
    """The inverse of `nested`."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}


def load_weights(module: nn.Module, state: State, place: object) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1:2]).strip()[:300]
        raise DataError(f"{place}: the weights do not fit these networks. {cause}") from None
