"""Hidden width, and ten classes, on digits of 10×10 pixels (Mele et al.)."""

from dostk import GlobalScaler, ImageResizer
from dostk.datasets import select_classes
from dostk.experiments._study import Findings, Study, curve_rows, fit_density
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import panels

# The deviation of E by number of classes and hidden width.
PUBLISHED = {(2, 3): 29.9, (2, 15): 27.6, (2, 151): 27.1, (10, 20): 7.06, (10, 100): 6.78}


def run(study: Study) -> Findings:
    name, (X, y) = study.digits()
    X = GlobalScaler().fit_transform(ImageResizer().fit_transform(X))
    networks = study.choose(list(PUBLISHED), [(2, 3), (2, 15), (2, 151), (10, 20)])
    per_class = {2: 70, 10: study.choose(20, 5)}
    tol = {2: study.choose(0.02, 0.1), 10: 0.25}
    cases = [
        (
            *select_classes(X, y, dict.fromkeys(range(n_classes), per_class[n_classes])),
            study.options(hidden_layer_sizes=(width,), tol=tol[n_classes]),
        )
        for n_classes, width in networks
    ]
    rows, axes = [], panels(2, 2)
    for (n_classes, width), dos in zip(
        networks, study.sweep(name, fit_density, cases), strict=True
    ):
        network = f"100-{width}-{1 if n_classes == 2 else n_classes}"
        rows += curve_rows(dos, {"dataset": name, "network": network, "std": dos.std})
        display = DensityOfStatesDisplay(dos, name=network)
        for ax, kind in zip(
            axes[int(n_classes > 2)], ("probability", "log_probability"), strict=True
        ):
            display.plot(ax, kind=kind)
            ax.set_title(
                f"{name}, {n_classes} classes of {per_class[n_classes]}", fontsize="medium"
            )
        comparable = name == "mnist" and per_class[n_classes] >= 20
        study.notes.append(
            f"{network}: mean of E {dos.mean:.1f}, deviation {dos.std:.2f}"
            + f" (published: {PUBLISHED[n_classes, width]})" * comparable
            + f", ln share at E = {dos.min_energy}: {dos.log_probability[dos.min_energy]:.1f}"
        )
    return rows, axes
