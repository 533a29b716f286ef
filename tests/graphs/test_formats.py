import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbayes as fb
from tests.data import PUBLIC, public_path

SUFFIXES = ["bif", "xml", "xdsl", "net", "uai", "bif.gz"]
ODD = ['a "b"', "雨 é", "<&>%#;", " {x}, | ", "property", "back\\n\\", "new\nline\r", "// no", "v0"]


def odd_network():
    tables = {ODD[0]: np.full(9, 1 / 9)} | {name: np.random.default_rng(0).dirichlet([0.05] * 9, 9) for name in ODD[1:]}
    return fb.BayesianNetwork(list(itertools.pairwise(ODD)), tables, states=dict.fromkeys(ODD, ODD))


def read(tmp_path, suffix, text):
    (path := tmp_path / f"network.{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return fb.BayesianNetwork.read(path)


@pytest.mark.parametrize("path", sorted(PUBLIC.glob("networks/formats/*")), ids=lambda path: path.name)
def test_files_of_other_tools(path):
    if "xmlbif02" in path.name:
        with pytest.raises(ValueError, match="line 1: it is not well-formed XML"):
            fb.BayesianNetwork.read(path)
        return
    network = fb.BayesianNetwork.read(path)
    name = next(name for name in ("dysp", "Dyspnea", "D", "dog_out", 7) if name in network.states)
    assert next(iter(network.query(name).values())) == pytest.approx(
        0.39583 if name == "dog_out" else 0.4359706, abs=1e-7
    )


@pytest.mark.parametrize("path", sorted(PUBLIC.glob("networks/bnlearn/*")), ids=lambda path: path.name)
def test_real_networks_read_and_give_their_own_samples_a_chance(path):
    network = fb.BayesianNetwork.read(path)
    assert np.isfinite(network.log_evidence(network.sample(5, 0))).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_round_trip_keeps_any_name_and_every_bit(tmp_path, suffix):
    network = odd_network()
    network.write(tmp_path / f"odd.{suffix}")
    twin = fb.BayesianNetwork.read(tmp_path / f"odd.{suffix}")
    assert (twin.states, twin.parents) == (network.states, network.parents)
    assert_array_equal(twin.tables[ODD[3]], network.tables[ODD[3]])


def test_evidence_files(tmp_path):
    path = public_path("networks/uai/Promedus_24.uai")
    network = fb.MarkovNetwork.read(path)
    network.write_evidence(tmp_path / "own.evid", expected := {63: 1, 25: 1, 66: 1, 44: 1})
    for other in (f"{path}.evid", f"{path}.evid_with_sample_count", tmp_path / "own.evid"):
        assert network.read_evidence(other) == expected
    with pytest.raises(ValueError, match="Use MarkovNetwork"):
        fb.BayesianNetwork.read(path)


def test_bif_as_people_write_it(tmp_path):
    text = """\ufeffprobability ( b | a ) { default 0.5 0.5; (very high) 1e-1, .9; } /* before its variables */\r
    variable a { property url = http://x.org/it's ; type discrete[2] { very high, low }; }
    variable b { type discrete [ 2 ] { 1 2 }; } probability(a) { table 0.333 0.666; }"""
    assert_allclose(list(read(tmp_path, "BIF", text).query("b").values()), [11 / 30, 19 / 30])


MANY = "".join(f"variable v{j} {{ type discrete [2] {{ a, b }}; }}" for j in range(50))


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("bif", MANY + "\nprobability ( v0 ) { table 0.5 0.6; }", "line 2.*sum to 1"),
        ("bif", MANY + "\nprobability ( v0 | v1 ) {\n(a) 1 0;\n(c) 1 0; }", "line 4: 'c' is not one of the states"),
        ("bif", MANY + "\nprobability ( v0 | v1 ) { (a) 1 0; }", "line 2.*no row for"),
        ("bif", MANY + f"probability ( {' '.join(f'v{j}' for j in range(50))} ) {{ default 1 0; }}", "limit"),
        ("bif", "\n\nvariable é".encode("latin-1"), "line 3: it is not UTF-8"),
        ("net", "net {}\ncontinuous node a {}", "line 2.*only discrete"),
        ("uai", "BAYES\n1\n2000000000\n", "line 3.*limit"),
        ("uai", "BAYES\n1\n2\n1\n1 0\n2\n0.5", "line 7: the file ends too soon"),
        ("xml", '<!DOCTYPE a [<!ENTITY b "c">]><BIF/>', "entity"),
        ("bif.gz", "plain", "Not a gzipped file"),
        ("txt", "", "suffix"),
    ],
    ids=range(11),
)
def test_malformed_files_name_their_line(tmp_path, suffix, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, suffix, text)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fuzzed_files_give_a_network_or_a_value_error(tmp_path, suffix):
    tables = {"a": [0.5, 0.5], "b c": [[0.1, 0.9], [1, 0]], "d": np.full((2, 2, 4), 0.25)}
    fb.BayesianNetwork({"b c": "a", "d": ["a", "b c"]}, tables).write(path := tmp_path / f"clean.{suffix}")
    clean, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(500):
        at, other = rng.randrange(len(clean)), rng.randrange(len(clean))
        piece = rng.choice(
            [b"", clean[other : other + rng.randrange(40)], *b'" ( ) { } ; | - 9e999 nan 0 [ \xff'.split()]
        )
        try:
            network = read(tmp_path, suffix, clean[:at] + piece + clean[at + rng.randrange(4) :])
        except ValueError:
            refused += 1
        else:
            assert sum(network.query(network.variables[-1]).values()) == pytest.approx(1)
    assert refused > 250


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "uai"])
@pytest.mark.parametrize("peer", ["pyagrum", "pgmpy"])
def test_peers_read_what_we_write(tmp_path, peer, suffix):
    network, path = (
        fb.BayesianNetwork.read(public_path("networks/bnlearn/alarm.bif")),
        str(tmp_path / f"alarm.{suffix}"),
    )
    if (peer, suffix) == ("pyagrum", "uai"):
        pytest.skip("pyAgrum orders the axes of a UAI table otherwise than the competition's files")
    (network.to_markov() if suffix == "uai" else network).write(path)  # pgmpy does so too, but only under BAYES
    place = network.variables.index("BP")
    if peer == "pyagrum":
        gum = pytest.importorskip("pyagrum")
        got = gum.getPosterior(gum.loadBN(path), target="BP").toarray()
    else:
        readers, inference = pytest.importorskip("pgmpy.readwrite"), pytest.importorskip("pgmpy.inference")
        reader = {
            "bif": readers.BIFReader,
            "bifxml": readers.XMLBIFReader,
            "net": readers.NETReader,
            "uai": readers.UAIReader,
        }
        query = inference.VariableElimination(reader[suffix](path).get_model()).query
        got = query([f"var_{place}" if suffix == "uai" else "BP"], show_progress=False).values
    assert_allclose(got / got.sum(), list(network.query("BP").values()), atol=1e-6)


GENIE = """<smile version="1.0" id="n"><nodes>
<cpt id="a"><state id="x"/><state id="y"/><probabilities>0.5 0.5</probabilities></cpt>
<cpt id="b"><state id="p"/><state id="q"/><state id="r"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
<deterministic id="c"><state id="no"/><state id="yes"/><parents>a b</parents>
<resultingstates>no yes no no no no</resultingstates></deterministic>
</nodes><extensions><genie version="1.0" app="GeNIe 4.0"/></extensions></smile>"""


@pytest.mark.parametrize(("app", "cause"), [("GeNIe 4.0", ("x", "q")), ("aGrUM 3.3.1", ("y", "p"))])
def test_xdsl_has_the_last_parent_fastest_unless_pyagrum_wrote_it(tmp_path, app, cause):
    assert read(tmp_path, "xdsl", GENIE.replace("GeNIe 4.0", app)).query(["a", "b"], {"c": "yes"})[cause] == 1


@pytest.mark.parametrize("kind", ["decision", "utility", "equation", "noisymax"])
def test_other_xdsl_nodes_are_refused_by_name(tmp_path, kind):
    with pytest.raises(ValueError, match=f"line 4: 'c' is a node of the kind {kind}"):
        read(tmp_path, "xdsl", GENIE.replace("deterministic", kind))


def test_a_markov_network_from_pyagrum_is_refused(tmp_path):
    (path := tmp_path / "m.uai").write_text(
        "MARKOV\n2 # nbr Nodes\n2 2\n1 # nbr Factors \n2 1 0\n\n4 # {0, 1}\n1 2 3 4"
    )
    with pytest.raises(ValueError, match="pyAgrum wrote it"):
        fb.MarkovNetwork.read(path)
