"""The chart: every client's speed in each row, as a multiple of gcsfs's at its defaults."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.clients import Gcsfs, GcsfsTuned, Obstore, Sdk, Stitchfs
from benchmarks.rows import Result

_PEERS = ((GcsfsTuned, "o", "#d55e00"), (Sdk, "s", "#e6b800"), (Obstore, "D", "#009e73"))


def draw(results: Sequence[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    results = [result for result in results if result.ours and Gcsfs.name in result.medians]
    if not results:
        return

    def speeds(name: str) -> dict[int, float]:
        return {
            line: result.medians[Gcsfs.name].seconds / result.medians[name].seconds
            for line, result in enumerate(results)
            if name in result.medians
        }

    figure = Figure(figsize=(9, 1.4 + 0.34 * len(results)), layout="constrained")
    axes, ours = figure.subplots(), speeds(Stitchfs.name)
    handles = [axes.barh(list(ours), list(ours.values()), 0.62, color="#8dbfe6", label=Stitchfs.title)]
    handles.append(axes.axvline(1, color="#444444", linewidth=1, label=Gcsfs.title))
    for peer, marker, colour in _PEERS:
        if theirs := speeds(peer.name):
            style = {"marker": marker, "color": colour, "edgecolor": "white", "s": 48, "zorder": 3}
            handles.append(axes.scatter(list(theirs.values()), list(theirs), label=peer.title, **style))

    axes.set_yticks(list(ours), [result.row.title.replace("`", "") for result in results])
    axes.set_ylim(len(results) - 0.4, -0.6)
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(list(ours), [f"{speed:.1f}x" for speed in ours.values()], weight="bold", color="#1f6aa5")
    axes.set_xlabel("speed as a multiple of gcsfs's at its defaults, on a model of the service")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x", color="#e5e5e5")
    axes.set_axisbelow(True)
    for each in (axes, figures):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    # Without these, the file would differ between runs even where the figures do not.
    with matplotlib.rc_context({"svg.hashsalt": "stitchfs"}):
        figure.savefig(path, metadata={"Date": None})
