"""Creating Axes: at fixed positions for whole figures, and on demand for the `plot_` functions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from matplotlib.axes import Axes
from matplotlib.figure import Figure

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class PlotFunction(Protocol[P, R_co]):
    """A function whose first argument, an Axes, may be omitted."""

    @overload
    def __call__(self, ax: Axes | None, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def allow_missing_axes(function: Callable[Concatenate[Axes, P], R_co]) -> PlotFunction[P, R_co]:
    """Let a function be called with an Axes first, with one as ``ax=``, or with none, to draw on a new figure."""

    @wraps(function)
    def call_with_axes(*args: Any, **kwargs: Any) -> R_co:
        if args and (args[0] is None or isinstance(args[0], Axes)) and "ax" not in kwargs:
            kwargs["ax"], args = args[0], args[1:]
        ax = kwargs.pop("ax", None)
        if ax is not None:
            return function(ax, *args, **kwargs)
        import matplotlib.pyplot as plt

        ax = create_axes()
        try:
            return function(ax, *args, **kwargs)
        except Exception:
            plt.close(cast(Figure, ax.figure))  # or a notebook would show an empty figure with the error
            raise

    return cast(PlotFunction[P, R_co], call_with_axes)


class StandaloneAxes(Axes):
    """The only Axes of a figure that `create_axes` made. A `plot_` function may add a legend to that figure."""


def create_axes() -> Axes:
    """Return the Axes of a new pyplot figure, which a notebook or ``plt.show()`` displays."""
    import matplotlib.pyplot as plt  # slow to import, and the commands never need it

    return plt.figure(layout="compressed").add_subplot(axes_class=StandaloneAxes)


def add_fixed_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add an Axes at a position in inches from the upper left corner.

    Fixed positions make a figure two to three times as fast as a layout engine, which measures every label repeatedly.
    """
    return figure.add_axes(to_figure_fractions(figure, left, top, width, height))


def to_figure_fractions(
    figure: Figure, left: float, top: float, width: float, height: float
) -> tuple[float, float, float, float]:
    """Convert a box in inches from the upper left corner to matplotlib's (left, bottom, width, height)."""
    figure_width, figure_height = figure.get_size_inches()
    return left / figure_width, 1 - (top + height) / figure_height, width / figure_width, height / figure_height
