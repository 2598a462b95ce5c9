"""Padding in every mode. A negative amount crops."""

from rewriter import Op, Size, Tensor, Unsupported, aten

from .references import layout as reference

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("pad", per_part=True, reference=reference.pad)
def pad(op: Op, x: Tensor, pad: list[Size], mode: str = "constant", value: Tensor | None = None) -> Tensor:
    if mode not in _MODES or len(pad) % 2 or len(pad) > 2 * x.rank:
        raise Unsupported(f"{len(pad)} amounts in mode {mode!r} are no padding for rank {x.rank}")
    amounts = [*pad, *[0] * (2 * x.rank - len(pad))]
    amounts = amounts[-2::-2] + amounts[::-2]  # all that go before, then all that go after
    crops = [-amount if isinstance(amount, int) and amount < 0 else 0 for amount in amounts]
    grown = [amount + crop for amount, crop in zip(amounts, crops)]

    def cropped(x: Tensor) -> Tensor:
        for dim in range(x.rank):
            x = x.slice(dim, crops[dim], -crops[dim + x.rank] or None)
        return x

    if all(amount == 0 for amount in grown):
        return cropped(x)
    if mode == "circular":  # only this mode repeats what is left after cropping
        return op.Pad(cropped(x), grown, mode="wrap")
    is_zero = value is None or mode != "constant" or value.constant == 0
    return cropped(op.Pad(x, grown, None if value is None or is_zero else value.cast(x.dtype), mode=_MODES[mode]))


@aten(
    "constant_pad_nd", per_part=True, reference=lambda x, amounts, value: reference.pad(x, amounts, "constant", value)
)
def constant_pad(op: Op, x: Tensor, amounts: list[Size], value: Tensor | None = None) -> Tensor:
    return pad(op, x, amounts, "constant", value)


def _in_mode(mode: str, *names: str) -> None:
    @aten(*names, per_part=True, reference=lambda x, padding: reference.pad(x, padding, mode, None))
    def rule(op: Op, x: Tensor, padding: list[Size]) -> Tensor:
        return pad(op, x, padding, mode)


_in_mode("reflect", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
_in_mode("replicate", "replication_pad1d", "replication_pad2d", "replication_pad3d")
_in_mode("circular", "_pad_circular")
