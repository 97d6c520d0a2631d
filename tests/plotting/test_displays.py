import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import chi2
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import dostk
from dostk import DensityOfStates, JointDensityOfStates, plotting
from dostk.datasets import make_teacher
from dostk.plotting import DensityOfStatesDisplay, JointDensityOfStatesDisplay

X, Y = make_teacher(20, 9, random_state=0)
DIGITS = load_digits().data > 7


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def model():
    return dostk.WangLandauDoS(random_state=0).fit(X[:12], Y[:12])


def test_curves_bands_and_overlays(model):
    first = plotting.DensityOfStatesDisplay.from_estimator(model, name=r"$\broken{$")
    plotting.DensityOfStatesDisplay.from_estimator(
        dostk.ExactDoS().fit(X, Y), name="_exact", ax=first.ax_
    )
    first.figure_.canvas.draw()
    found = np.isfinite(model.dos_.entropy)
    np.testing.assert_allclose(first.lines_[0].get_ydata(), model.dos_.probability[found])
    band = first.ax_[1].collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(np.nanmax(model.dos_.entropy + 2 * model.dos_.entropy_se))
    assert legend(first.ax_[1])[2:] == ["± 2 standard errors"]
    assert [line.get_linestyle() for line in first.ax_[1].lines] == ["-", "--"]


def test_displays_of_networks(model):
    display = plotting.GeneralizationCurveDisplay.from_estimator(model, X[12:], Y[12:])
    assert display.ax_.lines[0].get_ydata()[0] == display.curve.mean[0]
    bars = plotting.OverlapDisplay.from_estimator(model, 2).ax_.patches
    assert sum(bar.get_width() * bar.get_height() for bar in bars) == pytest.approx(1)
    joint = dostk.JointWangLandauDoS(tol=0.2, random_state=0).fit(X, Y, np.arange(20) >= 12)
    cells = plotting.JointDensityOfStatesDisplay.from_estimator(joint).image_.get_array()
    np.testing.assert_array_equal(cells.filled(-np.inf), joint.dos_.entropy.T)


def test_the_map_marks_cells_without_an_error_bar():
    joint = dostk.JointWangLandauDoS(max_steps=30_000, random_state=0)
    with pytest.warns(ConvergenceWarning, match="value_range"):
        joint.fit(X, Y, np.arange(20) >= 12)
    crosses = plotting.JointDensityOfStatesDisplay.from_estimator(joint).ax_.collections[0]
    np.testing.assert_array_equal(
        crosses.get_offsets(), np.argwhere(joint.dos_.entropy_se == np.inf)
    )


def test_displays_of_a_stack():
    stack = dostk.StackedRBM((9, 4), n_updates=3000, random_state=0).fit(DIGITS)
    mosaic = plotting.FiltersDisplay.from_estimator(stack).image_.get_array()
    second = stack.coefs_[0][:, 1]
    np.testing.assert_allclose(mosaic[:8, 9:17].ravel(), second / np.abs(second).max(), rtol=1e-6)
    assert plotting.SamplesDisplay.from_estimator(stack, n_samples=4).image_.get_array().shape == (
        17,
        17,
    )
    lines = plotting.LearningCurvesDisplay.from_estimator(stack).lines_
    np.testing.assert_array_equal(lines[1].get_xydata(), stack.learning_curves_[1])


def test_the_ising_display_compares_moments():
    data = DIGITS[:, 18:22]
    display = plotting.PairwiseIsingDisplay.from_estimator(
        dostk.PairwiseIsing(alpha=0).fit(data), data
    )
    means = 2 * data.mean(axis=0) - 1
    np.testing.assert_allclose(display.ax_[1].lines[0].get_xydata(), np.c_[means, means], atol=1e-6)


def test_thermal_averages_of_a_system():
    lattice = dostk.SystemDoS(random_state=0).fit(dostk.systems.Ising.lattice((6, 6)))
    display = plotting.ThermodynamicsDisplay.from_estimator(lattice, per_site=True, name="$6")
    temperatures, capacity = display.lines_[1].get_xydata().T
    truth = lattice.dos_.thermodynamics(1 / temperatures).heat_capacity / 36
    np.testing.assert_allclose(capacity, truth)
    assert temperatures[0] < 1.2 < 2.2 < temperatures[capacity.argmax()] < 2.6 < temperatures[-1]
    curve = plotting.DensityOfStatesDisplay.from_estimator(lattice, kind="entropy")
    assert (curve.lines_[0].get_xdata()[0], curve.ax_.get_xlabel()) == (-72, "energy E")
    with pytest.raises(ValueError, match="temperatures must be positive"):
        plotting.ThermodynamicsDisplay.from_estimator(lattice, [0, 1])


def test_legends_cover_no_data_and_name_unfinished_runs():
    X, y = dostk.datasets.make_teacher(40, 31, random_state=0)
    with pytest.warns(ConvergenceWarning):
        unfinished = dostk.WangLandauDoS(tol=1e-3, max_steps=10**7, random_state=0).fit(X, y)
    names = [f"a long name for the curve number {k}" for k in range(6)]
    display = DensityOfStatesDisplay.from_estimator([unfinished] * 6, name=names, kind="entropy")
    display.figure_.canvas.draw()
    legend = display.ax_.get_legend()
    assert legend.get_texts()[0].get_text().endswith("0 (not converged)")
    points = display.ax_.transData.transform(display.lines_[0].get_xydata())
    assert legend.get_window_extent().count_contains(points) == 0


def test_a_notebook_shows_the_numbers():
    dos = dostk.ExactDoS().fit(*dostk.datasets.make_teacher(5, 9, random_state=0)).dos_
    assert f"<td>{dos.counts[2]}</td>" in dos._repr_html_()


def test_empty_levels_are_not_joined_and_a_doubtful_spike_sets_no_scale():
    entropy = np.where(np.arange(30) % 5, -np.inf, 0.0)
    dos = DensityOfStates(entropy, 0 * np.arange(30), 3)
    assert DensityOfStatesDisplay(dos).plot().lines_[0].get_linestyle() == "None"
    entropy, se = np.r_[np.log(np.arange(1, 21) / 500), -0.1], np.r_[np.full(20, 0.05), np.inf]
    display = DensityOfStatesDisplay(DensityOfStates(entropy, se, 3, log_volume=0)).plot()
    assert 0.04 < display.ax_[0].get_ylim()[1] < 0.1


def test_a_local_entropy_is_a_curve():
    entropy = np.vstack([np.arange(6.0), np.full(6, np.nan)])
    marginal = DensityOfStates([1, np.nan], [0, np.nan], 5)
    joint = JointDensityOfStates(entropy, entropy / 50, 5, "distance", marginal)
    ax = JointDensityOfStatesDisplay(joint).plot().ax_
    assert (ax.lines[0].get_ydata().tolist(), len(ax.images)) == ([0, 1, 2, 3, 4, 5], 0)
    assert ax.get_xlabel() == "distance from the reference"


def test_each_curve_takes_its_own_style(model):
    styles = {"linestyle": [":", "-."], "color": "black"}
    lines = DensityOfStatesDisplay([model.dos_] * 2).plot(kind="entropy", **styles).lines_
    assert [(each.get_linestyle(), each.get_color()) for each in lines] == [
        (":", "black"),
        ("-.", "black"),
    ]
    assert lines[0].get_marker() != lines[1].get_marker()


def test_uneven_bins_are_drawn_as_a_density():
    edges, law = np.geomspace(0.01, 9, 200), chi2(6, scale=1 / 6)
    middles = (edges[1:] + edges[:-1]) / 2
    masses = np.log(np.diff(law.cdf(edges)))
    options = {"energies": middles, "bin_edges": edges, "quantity": "loss", "log_volume": 0}
    display = DensityOfStatesDisplay(DensityOfStates(masses, 0 * masses, 6, **options)).plot()
    np.testing.assert_allclose(display.lines_[0].get_ydata(), law.pdf(middles), atol=1e-3)
    np.testing.assert_allclose(display.lines_[1].get_ydata(), law.logpdf(middles), atol=0.05)
    assert display.ax_[0].get_ylabel() == "probability density"


@pytest.mark.parametrize("rows", [(24, 6), (6, 24)])
def test_shared_axes_show_every_panel_whole(rows):
    axes = Figure().subplots(1, 2, sharex=True, sharey=True)
    for count, ax in zip(rows, axes, strict=True):
        exact = dostk.ExactDoS().fit(*make_teacher(count, 15, random_state=0))
        DensityOfStatesDisplay.from_estimator(exact, name="rows", ax=ax, kind="log_probability")
    for ax in axes:
        assert all(ax.viewLim.contains(*point) for point in ax.lines[0].get_xydata())


@pytest.mark.parametrize(
    ("scale", "ends"),
    [("log", (0.3, 0.9)), ("log", (0.3, 0.301)), ("log", (0.02, 0.3)), ("linear", (-1.3e5, 1.3e5))],
)
@pytest.mark.parametrize("inches", [2.5, 4.6])
def test_tick_labels_do_not_collide(scale, ends, inches):
    ax = Figure(figsize=(inches, 3), layout="constrained").subplots()
    ax.set(xscale=scale, xlim=ends)
    plotting._canvas.finish(ax)
    ax.figure.draw_without_rendering()
    labels = [each for each in ax.get_xticklabels(which="both") if each.get_text()]
    shown = [each for each in labels if ends[0] <= each.get_position()[0] <= ends[1]]
    boxes = sorted(each.get_window_extent().intervalx.tolist() for each in shown)
    assert len(boxes) > 1
    assert np.all(np.diff(np.ravel(boxes)) > 0)


def test_a_search_stands_for_its_best_estimator():
    rows, labels = make_teacher(60, 9, random_state=0)
    pipeline = make_pipeline(dostk.GlobalScaler(), dostk.ExactDoS(random_state=0))
    search = GridSearchCV(pipeline, {"globalscaler__with_std": [True, False]}, cv=2)
    with pytest.raises(ValueError, match="GridSearchCV must be fitted"):
        DensityOfStatesDisplay.from_estimator(search)
    best = search.fit(rows[:20] + 3, labels[:20]).best_estimator_
    assert DensityOfStatesDisplay.from_estimator(search).dos is best[-1].dos_
    assert plotting.ThermodynamicsDisplay.from_estimator(search).dos is best[-1].dos_
    curves = [dostk.dos.generalization_curve(m, rows[20:] + 3, labels[20:]) for m in (search, best)]
    np.testing.assert_array_equal(curves[0].mean, curves[1].mean)
    assert best[-1].energy_of(search) == best[-1].energy_of(best[-1].coefs_)
