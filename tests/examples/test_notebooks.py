import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
STEPS = (
    "bh.prior_predictive(",
    "az.summary(",
    "az.plot_trace_dist(",
    "bh.compare(",
    "bh.predictive_check(",
    "bh.residual_check(",
    "bh.sensitivity(",
)
# These cohorts are large only to sharpen the results, which this run does not read.
SMALLER = {
    "simulated_macs(1000)": "simulated_macs(80)",
    "simulated_macs()": "simulated_macs(80)",
    "simulated_caprisa()": "simulated_caprisa(50)",
    "simulated_failure(site)": "simulated_failure(site, subjects=1500)",
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_each_model_has_a_notebook_to_which_the_tour_points():
    expected = {f"{path.stem}.ipynb" for path in (ROOT / "models").glob("*.toml")}
    assert {path.name for path in NOTEBOOKS} == expected | {"tour.ipynb"}
    tour = (ROOT / "notebooks" / "tour.ipynb").read_text("utf-8")
    assert set(re.findall(r"\(([\w-]+\.ipynb)\)", tour)) == expected


@each_notebook
def test_a_notebook_takes_every_step_of_the_workflow(path):
    code = "".join(cell.source for cell in code_cells(nbformat.read(path, 4)))
    assert [step for step in STEPS if step not in code] == []


@each_notebook
def test_a_notebook_is_committed_with_clean_outputs(path):
    assert path.stat().st_size < 1.2e6
    cells = code_cells(nbformat.read(path, 4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"site-packages|/tmp/|CONVERGED|Warning:|━", text)


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs(path, tmp_path, shortening, request):
    notebook = nbformat.read(path, 4)
    code = "".join(cell.source for cell in code_cells(notebook))
    if re.search(r"datasets\.(actg|uti|siv|ddi|macs_)", code):
        request.getfixturevalue("real_data")
    for cell in code_cells(notebook):
        for large, small in SMALLER.items():
            cell.source = cell.source.replace(large, small)
    first = nbformat.v4.new_code_cell(f"import runpy; runpy.run_path({shortening!r});")
    notebook.cells.insert(0, first)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert all(cell.execution_count for cell in code_cells(notebook))
