import pytest
import ti_flows


def points(sweep):
    return [tuple(point.values()) for point in ti_flows.load("heat.yaml", [f"sweep={sweep}"]).sweep.points()]


def table(folder, data):
    (folder.path / "points.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return points("{table: points.csv}")


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("{alpha: [0.1, 0.2], n: [8, 16]}", [(0.1, 8), (0.1, 16), (0.2, 8), (0.2, 16)]),
        ("{zip: {alpha: [0.1, 0.2], n: [8, 16]}, seeds: 2}", [(0.1, 8, 0), (0.1, 8, 1), (0.2, 16, 0), (0.2, 16, 1)]),
        ("{alpha: {from: 0.1, to: 0.5, count: 5}}", [(0.1,), (0.2,), (0.3,), (0.4,), (0.5,)]),
        ("{alpha: {from: -0.1, to: 0.2, step: 0.1}}", [(-0.1,), (0,), (0.1,), (0.2,)]),
        ("{n: {from: 32, to: 10, step: -8}}", [(32,), (24,), (16,)]),
        ("{alpha: {from: 1e-3, to: 1, count: 4, scale: log}}", [(0.001,), (0.01,), (0.1,), (1,)]),
        ("{seeds: [5, 9]}", [(5,), (9,)]),
    ],
)
def test_each_form_gives_exactly_its_points(folder, sweep, expected):
    assert points(sweep) == expected


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("{alhpa: [1]}", "Did you mean 'alpha'?"),
        ("{alpha: []}", "lists no values"),
        ("{alpha: [1, 1.0]}", "has alpha=1 twice"),
        ("{alpha: [[1, 2]]}", "not shaped like alpha"),
        ("{alpha: [1], zip: {alpha: [1], n: [2]}}", "'alpha' is swept twice"),
        ("{zip: {alpha: [1, 2], n: [8]}}", "alpha has 2, n has 1"),
        ("{alpha: {from: 0, to: 1, count: 3, scale: log}}", "neither may be 0"),
        ("{alpha: {from: 0, to: 1, step: -1}}", "never get from 0 to 1"),
        ("{seeds: [0.5]}", "a seed must be a whole number"),
        ("{alpha: {from: 0, to: 1, count: 1e12}}", "the limit is 10,000"),
        ("{alpha: {from: 0, to: 1, step: 1e-300}}", "the limit is 10,000"),
        ("{alpha: {from: 0, to: 1, count: 101}, seeds: 100}", "10,100 points, and the limit is 10,000"),
    ],
)
def test_a_bad_sweep_is_refused(folder, sweep, message):
    with pytest.raises(ti_flows.JobError, match=message):
        points(sweep)


def test_overriding_a_swept_param_is_refused_because_it_would_do_nothing(folder):
    with pytest.raises(ti_flows.JobError, match="'alpha' is swept"):
        ti_flows.load("heat.yaml", ["sweep.alpha=[1, 2]", "params.alpha=3"])


@pytest.mark.parametrize(
    "data",
    [
        "n,alpha\n8,0.125\n2048,-0.5\n",
        "\ufeffsep=;\r\nn;alpha\r\n8;0,125\r\n2.048;-0,5\r\n;\r\n",
        "n\talpha\r\n8\t12.5%\r\n2 048\t\N{MINUS SIGN}5E-01\r\n".encode("utf-16"),
        'Runs for Monday,,\n,,\n"N","Alpha (m2/s)",Remarks\n8,0.125,coarse\n\n"2,048",(0.5),"fine, slow"\n',
        ",n,alpha\n0,8,0.125\n1,2048,-0.5",
        "# n,alpha\n8.0e+00,1.25e-01\n# left out,\n2.048e+03,-5.0e-01\n",
        "#run,n,alpha\n1,8,.125\n2,2048,-.5\n",
    ],
    ids=["plain", "German Excel", "Unicode text", "decorated", "pandas", "NumPy", "skipped column"],
)
def test_tables_as_spreadsheets_save_them_give_the_same_points(folder, data):
    assert table(folder, data) == [(8, 0.125), (2048, -0.5)]


def test_a_lone_column_may_have_decimal_commas(folder):
    assert table(folder, "alpha\n0,1\n1,25\n") == [(0.1,), (1.25,)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("n;alpha\n8;1,250\n", r"points.csv:2: alpha is '1,250', which could be a fraction or thousands"),
        ("n;alpha\n1.024;1\n", r"points.csv:2: n is '1.024', which could be"),
        ("n,alpha\n8,0,2\n", r"points.csv:2: the value '2' is in a column with no heading"),
        ("n,alhpa\n8,0.2\n", r"points.csv:1: the column 'alhpa' is no param. Did you mean 'alpha'"),
        ("n,alpha\n8,0.1\n#DIV/0!,0.2\n", r"points.csv:3: n must be a number"),
        ("n,alpha\n8,\n", r"points.csv:2: alpha must be a number, but it is empty"),
        ("n,alpha\n8,1\n8,1\n", r"points.csv:3: the sweep has n=8, alpha=1 twice"),
        ("8,0.1\n", r"no row names the params"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_at_its_line(folder, data, message):
    with pytest.raises(ti_flows.JobError, match=message):
        table(folder, data)
