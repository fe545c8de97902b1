import pytest
from hypothesis import given
from hypothesis import strategies as st

from warploci.errors import InputError
from warploci.formats.partitions import read_partitions
from warploci.phylo.likelihood import tree_log_likelihood
from warploci.phylo.priors import parse_priors
from warploci.phylo.problem import read_problem
from warploci.simulate.sequences import evolve, random_tree, write_phylip

CHARSETS = (
    "charset first = 1-6\\3 2-6\\3;\ncharset 'third one' = 3 - 6 \\ 3; [a; comment]\nCHARSET rest=7-.;\n"
)


@pytest.fixture
def read(tmp_path):
    def parse(text, length=9):
        (tmp_path / "parts").write_bytes(text.encode())
        return read_partitions(tmp_path / "parts", length)

    return parse


@pytest.mark.parametrize(
    ("text", "models"),
    [
        (f"#NEXUS\nbegin sets;\n{CHARSETS}end;", [None] * 3),
        (
            f"#nexus\nbegin sets; {CHARSETS} charset all = 1-9; charpartition p = HKY{{2}}:first, "
            "GTR{1,2,1,1,2}+G: 'third one', JC:REST; end;",
            ["HKY{2}", "GTR{1,2,1,1,2}+G", "JC"],
        ),
        (
            f"begin mrbayes; {CHARSETS} partition a = 1: 1-9; "
            "partition b = 3: first, 'third one', rest; set partition=b; end;",
            [None] * 3,
        ),
        (
            "\ufeffDNA, first = 1-6\\3, 2-6\\3\r\n\r\n# note\r\n"
            "dna,third one=3-6/3\r\nGTR+G+FO, rest = 7\N{EN DASH}9;",
            [None, None, "GTR+G+FO"],
        ),
    ],
)
def test_partitions_as_they_are_written(read, text, models):
    names, sites, found = zip(*read(text), strict=True)
    assert [name.lower() for name in names] == ["first", "third one", "rest"] and list(found) == models
    assert [each.tolist() for each in sites] == [[0, 1, 3, 4], [2, 5], [6, 7, 8]]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.booleans())
def test_any_assignment_of_sites_is_read_back(tmp_path_factory, owners, is_nexus):
    members = {owner: [n for n, each in enumerate(owners) if each == owner] for owner in sorted(set(owners))}
    form = "charset p{} = {};" if is_nexus else "DNA, p{} = {}"
    path = tmp_path_factory.mktemp("parts") / "parts"
    path.write_text(
        "\n".join(
            form.format(owner, ", ".join(str(n + 1) for n in sites)) for owner, sites in members.items()
        )
    )
    assert [subset.sites.tolist() for subset in read_partitions(path, len(owners))] == list(members.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no partitions"),
        ("DNA, a = 1-5", "4 sites are in no partition, from site 6"),
        ("DNA, a = 1-5\nDNA, b = 5-9", "site 5 is in 'a', 'b'"),
        ("DNA, a = 0-9", "partition 'a': 0-9 is no range"),
        ("DNA, a = 1-10", "Sites run from 1 to 9"),
        ("DNA, a = 1-4\nDNA b 5-9", "line 2: is no partition"),
        ("DNA, a = 1-4\nDNA, a = 5-9", "two partitions of one name"),
        ("charset gene = 1-9; charpartition p = JC:gen;", "Did you mean 'gene'"),
        ("charset a = 1-9; partition p = 1: a; partition q = 1: a;", "several schemes"),
        ("charset a = 1-9; partition genes = 1: a; set partition=gene;", "Did you mean 'genes'"),
        ("charset a = a.phy: *;", "names an alignment of its own"),
    ],
)
def test_bad_partitions(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


SETS = "charset a = 1-4; charset b = 5-9;"


@pytest.mark.parametrize(
    ("text", "models"),
    [
        (f"{SETS} charpartition PartitionFinder = Group1:a, Group2:b;", ["GTR+G4"] * 2),
        (f"{SETS} charpartition p = TRN+I+G:a, K81UF+X:b;", ["TRN+I+G", "K81UF+X"]),
        (f"{SETS} charpartition p = HKY{{2}}: a{{1.2}}, TIM2+F: b{{0.8}};", ["HKY{2}", "TIM2+F"]),
        (f"{SETS} partition p = 1: a b; partition q = 2: a, b; set partition=3;", ["GTR+G4"] * 2),
        ("charset a = DNA, 1-4; charset b = DNA, 5-9;", ["GTR+G4"] * 2),
        ("charpartition p = 'a': 1-4, 'b': 5-9; charset all = 1-9;", ["GTR+G4"] * 2),
        ("HKY{1/4}+G4m{0.5}+BU{1.1}, a = 1-4\nDNAF, b = 5-9", ["HKY{1/4}+G4m{0.5}", "GTR+G4"]),
    ],
)
def test_the_files_of_other_programs(tmp_path, text, models):
    write_phylip(tmp_path / "data.phy", evolve(random_tree(4, seed=1), "JC", 9, seed=1))
    (tmp_path / "parts").write_text("#nexus\n" * (";" in text) + text)
    found = read_problem(tmp_path / "data.phy", None, tmp_path / "parts").partitions
    assert [(part.name, part.sites) for part in found] == [("a", 4), ("b", 5)]
    assert [part.model.text for part in found] == models


@pytest.mark.parametrize("labels", [("GRT+G", "GRT+I"), ("JC", "GRT")])
def test_a_mistyped_model_is_no_label(tmp_path, labels):
    write_phylip(tmp_path / "data.phy", evolve(random_tree(4, seed=1), "JC", 9, seed=1))
    (tmp_path / "parts").write_text(SETS + "charpartition p = {}:a, {}:b;".format(*labels))
    with pytest.raises(InputError, match="Did you mean 'GTR'"):
        read_problem(tmp_path / "data.phy", None, tmp_path / "parts")


def test_charsets_named_by_numbers(read):
    found = read("charset 1 = 1-4; charset 2 = 5-9; charpartition p = JC:1, HKY:2;")
    assert [len(subset.sites) for subset in found] == [4, 5]


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"alpha": "uniform(200, 300)"}, "within 0.001 to 100"),
        ({"rates": "dirichlet(1, 2)"}, "1 or 6 numbers"),
    ],
)
def test_a_refused_prior_says_what_is_allowed(priors, message):
    with pytest.raises(InputError, match=message):
        parse_priors(others=priors)


def test_the_likelihood_is_the_sum_over_the_partitions(tmp_path, device):
    tree = random_tree(9, seed=1)
    rows, models = evolve(tree, "LG", 700, seed=1), {"a": "WAG+G4{0.7}", "b": "LGF", "c": "JTT+I{0.2}+G4{2}"}
    (tmp_path / "tree.nwk").write_text(tree.newick())
    (tmp_path / "parts").write_text("Dayhoff, a = 1-3\nLGF, b = 4-400\nPROT, c = 401-700")

    def likelihood(sites, model, **options):
        write_phylip(tmp_path / "data.phy", {name: row[sites] for name, row in rows.items()})
        return tree_log_likelihood(
            tmp_path / "data.phy", tmp_path / "tree.nwk", model, device=device, **options
        )

    apart = sum(map(likelihood, [slice(3), slice(3, 400), slice(400, None)], models.values()))
    del models["b"]
    assert likelihood(slice(None), models, partitions=tmp_path / "parts") == pytest.approx(apart, rel=1e-7)
    for wrong, message in [
        ({"d": "LG"}, "no partition 'd'"),
        ({"a": "JC"}, "for DNA and for protein"),
        ({"a": "LG+G2"}, "categories"),
    ]:
        with pytest.raises(InputError, match=message):
            read_problem(tmp_path / "data.phy", wrong, tmp_path / "parts")


@pytest.mark.parametrize("name", ["turtle_aa.fasta", "vertebrate_mt.phy"])
def test_real_partitions(data, name):
    path = data / "phylo/alignments" / name
    problem = read_problem(path, None, path.with_suffix(".partitions.nex"))
    expected = {
        "turtle_aa": [(172, "LG+G4"), (216, "LG+G4"), (386, "LG+G4")],
        "vertebrate_mt": [(666, "HKY"), (333, "GTR+G"), (999, "GTR+G")],
    }
    assert [(part.sites, part.model.text) for part in problem.partitions] == expected[path.stem]


@pytest.mark.parametrize(
    "text", ["uniform(2, 1)", "gamma(1)", "exponential(0)", "exponential(1e999)", "beta(1,1)", "uniform(0,"]
)
def test_bad_priors(text):
    with pytest.raises(InputError, match=r"alpha: cannot be read. Write exponential\(RATE\) or gamma"):
        parse_priors(others={"alpha": text})
