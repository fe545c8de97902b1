"""What the dense algebra of a mixed model costs."""

from warploci.device.costs import Ceiling, Cost

_FITTING = Ceiling("dense algebra", 5e9, 5e11)


def of_fitting(levels: float, markers: int, traits: int) -> Cost:
    """With so many related levels, whose matrix comes from so many markers."""
    return Cost({_FITTING: traits * (levels**3 + markers * levels * min(levels, 20_000) / 10)})
