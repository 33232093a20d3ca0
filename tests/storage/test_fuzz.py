"""Edited files, made at random from fixed seeds, run no code and take little memory.

For a long run, set the environment variable ``FUZZ_CASES``.
"""

import json
import os
import sys
import tracemalloc
from contextlib import contextmanager, suppress
from random import Random

import pytest
from stored_files import members, opened, saved, zipped
from stored_kinds import DATA, KINDS

from bayesformula import BayesFormulaError, blm
from bayesformula.design import interpreter
from bayesformula.design.parsing import scope

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = int(os.environ.get("FUZZ_CASES", "300"))
MARK = "fuzz-marker"  # in every path and command that a payload names
MOST_BYTES = 200_000_000

_events = []
_watching = []


def _audit(event, arguments):
    if not _watching:
        return
    if event == "exec" and arguments[0].co_filename == "<formula>":
        _events.append(event)
    if event.split(".")[0] in ("open", "os", "subprocess", "import", "pickle") and MARK in repr(arguments):
        _events.append(event)


sys.addaudithook(_audit)  # which cannot be taken away again


@contextmanager
def nothing_runs():
    """Fail if a formula reaches Python, looks a name up through a module, or touches what a payload names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter._Interpreter, "_by_python", lambda *_: _events.append("python"))
        patch.setattr(scope, "_follow", lambda *_: _events.append("getattr"))
        _events.clear()
        _watching.append(True)
        try:
            yield
        finally:
            _watching.clear()
    assert not _events


PAYLOADS = [
    f"np.savetxt('{MARK}', x)",
    f"np.__dict__['savetxt']('{MARK}', x)",
    f"x.to_csv('{MARK}')",
    f"(x).values.tofile('{MARK}')",
    f"x.agg('to_csv', 0, '{MARK}')",
    f"x.pipe(pd.Series.to_csv, '{MARK}')",
    f"pd.read_pickle('{MARK}')",
    f"open('{MARK}', 'w')",
    f"__import__('os').system('touch {MARK}')",
    f"day.astype('datetime64[ns, dateutil//{MARK}]')",
    f"day.dt.tz_convert('dateutil//{MARK}')",
    f"pd.Timestamp('2020', tz='dateutil//{MARK}')",
    f"_operate('methodcaller', 'to_csv', '{MARK}')(_v78_)",
    f"_call(1, _v78_.to_csv, '{MARK}')",
    f"(lambda: x.to_csv('{MARK}'))()",
    f"[v.tofile('{MARK}') for v in [x.values]]",
    f"f'{{x.to_csv(\"{MARK}\")}}'",
    "'{0.__class__}'.format(x)",
    "x.__class__.__init__.__globals__",
    "().__class__.__base__",
    "(u := x)",
]
LEAVES = ["x", "z", "w", "f", "day", "`x`", "Q('z')", "1", "2.5", "'a'", "pi", "TRUE", "NULL", "k", "np.k", "c(1, 2)"]
SHAPES = [
    *("({} + {})", "({} * {})", "({} ^ {})", "({} > {})", "({} %in% {})", "({} & {})", "(-{})", "{}[{}]", "[{}, {}]"),
    *("log({})", "length(str({}))", "np.where({}, {}, {})", "C({}, {})", "scale({}, center={})", "({}).clip({})"),
    *("({}).mean()", "({}).map({})", "({}).dt", "({})({})", "mean(*{})", "pmax(**{})", "({} if {} else {})"),
    # Text that the tokenizer, the translator and Python might each read in their own way.
    *("( #'\n {} #'\n)", '(""" " """, {}, """ " """)[1]', "(r'\\'', {}, '')[1]", "(\\\n{})", "{}) + ({}", "`{}`"),
]
CONSTANTS = [{"k": 2}, {"np.k": 2}, {"np.__dict__": {"$": "index", "values": [1], "name": None}}, {"x.to_csv": 1}]


def expression(random, depth=3):
    if not depth or random.random() < 0.2:
        return random.choice(PAYLOADS if random.random() < 0.15 else LEAVES)
    shape = random.choice(SHAPES)
    return shape.format(*(expression(random, depth - 1) for _ in range(shape.count("{}"))))


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "model.fit"
    blm("I(y + 1) ~ I(x + z + w + (f == 'a') + day.dt.day) + t + offset(2 * z)", DATA).save(path)
    return members(path.read_bytes())


def edited(contents, source, place, constants):
    document = json.loads(contents["fit.json"])
    design = document["design"]
    if place == "formula":
        design["formula"] += f" + {source} - {source}"
    else:
        record = design[place] if place == "response" else design[place][0]
        record["expression"] |= {"source": source, "constants": constants}
    return zipped(contents | {"fit.json": json.dumps(document).encode()})


def use(raw):
    """Load a file, and do all that evaluates its formula."""
    with nothing_runs(), suppress(BayesFormulaError):
        fit = opened(raw)
        fit.predict(DATA)
        fit.update(DATA)
        for formula in (fit.formula, ". ~ . - t"):
            with suppress(BayesFormulaError):
                fit.bayes_factor(formula)
        blm(fit.formula, DATA)


PLACES = ["factors", "offsets", "response", "formula"]


@pytest.mark.parametrize("place", PLACES)
def test_no_payload_runs(contents, place):
    for payload in PAYLOADS:
        for shape in ("{}", "( #'\n {} #'\n)"):
            use(edited(contents, f"I(x + 0 * length(str({shape.format(payload)})))", place, CONSTANTS[2]))


@pytest.mark.parametrize(
    "term",
    [
        f"I(z + x.to_frame.__func__.__globals__['__builtins__']['open']('{MARK}', 'w'))",
        f"I(z + f.map({{'a': 'touch {MARK}'}}).map(pd.io.common.os.system))",
        f"I(z + length(day.astype('datetime64[ns, dateutil//{MARK}]')))",
        f"I(z + pd.Timestamp('2020', tz='dateutil//{MARK}').year)",
    ],
)
def test_the_text_of_a_stored_formula_stays_closed_when_it_is_passed_on(contents, term):
    """Read openly, a constant with a dotted name would be a path through attributes."""
    constants = dict.fromkeys(["x.to_frame.__func__.__globals__", "pd.io.common.os.system"], 0)
    files = members(edited(contents, f"I(x + {' + '.join(constants)})", "factors", constants))
    document = json.loads(files["fit.json"])
    document["design"]["formula"] = f"I(y + 1) ~ {term}"
    loaded = opened(zipped(files | {"fit.json": json.dumps(document).encode()}))
    other = blm("I(y + 1) ~ x + z + f + day.dt.minute", DATA)
    for call in (loaded.bayes_factor, other.bayes_factor, lambda text: blm(text, DATA)):
        with nothing_runs(), suppress(BayesFormulaError):
            call(loaded.formula)
    with nothing_runs(), suppress(BayesFormulaError):
        loaded.bayes_factor(loaded.formula + " + t")


def test_the_watch_sees_a_payload_that_does_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _events.clear()
    _watching.append(True)
    try:
        blm(f"y ~ I(x + 0 * length(str({PAYLOADS[2]})))", DATA)
    finally:
        _watching.clear()
    assert "open" in _events


def test_no_random_expression_runs(contents):
    for seed in range(CASES):
        random = Random(seed)
        source = f"I(x + 0 * length(str({expression(random)})))"
        use(edited(contents, source, random.choice(PLACES), random.choice(CONSTANTS)))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


STRANGE = [
    *(None, -1, 0, 10**8, 10**30, 1e308, "text", MARK, [], {}, "remove"),
    {"$": "array", "file": "arrays/0.npy"},
    {"$": "range", "start": 0, "stop": 10**8, "step": 1},
    {"$": "index", "values": {"$": "range", "start": 0, "stop": 10**8, "step": 1}, "name": None},
    {"$": "series", "values": {"$": "range", "start": 0, "stop": 10**8, "step": 1}, "index": None},
    {"$": "series", "values": "a" * 800, "index": {"$": "range", "start": 0, "stop": 10**6, "step": 1}},
    {
        "$": "durations",
        "ticks": {"$": "index", "values": [1], "name": None},
        "unit": f"ns, dateutil//{MARK}",
        "name": 0,
    },
    f"dateutil//{MARK}",
    {"$": "zone", "name": f"dateutil//{MARK}"},
    {"$": "object", "name": "priors.Normal", "arguments": {}},
]


def test_a_changed_document_gives_a_fit_or_a_refusal_in_little_memory():
    for seed in range(CASES):
        random = Random(seed)
        contents = members(saved(random.choice(list(KINDS)), random.random() < 0.5))
        document = json.loads(contents["fit.json"])
        node, key = random.choice(list(places(document)))
        numbers = [(one, name) for one, name in places(document) if type(one[name]) is int]
        if random.random() < 0.3:  # a count is the likeliest way to memory
            node, key = random.choice(numbers)
            node[key] = 10**8
        elif (value := random.choice(STRANGE)) == "remove":
            del node[key]
        else:
            node[key] = value
        raw = zipped(contents | {"fit.json": json.dumps(document).encode()})
        tracemalloc.start()
        with nothing_runs(), suppress(BayesFormulaError):
            opened(raw)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES, (seed, key)
