import dendropy
import numpy as np
import pytest

from phylo import textbook
from phylo.reference_rows import check_rows
from warploci.device import simd
from warploci.errors import InputError
from warploci.phylo.likelihood import tree_log_likelihood
from warploci.phylo.models import parse_model
from warploci.simulate.sequences import evolve, random_tree, write_phylip

JUKES_CANTOR = (textbook.symmetric(1), [0.25] * 4)
QUARTET = {"a": "ACGTAC", "b": "ACGAAC", "c": "CCGATC", "d": "CTGATG"}
QUARTET_TREE = "((a:0.1,b:0.2):0.3,c:0.1,d:0.4);"


@pytest.fixture
def likelihood(tmp_path):
    def compute(sequences, newick, model, **options):
        write_phylip(tmp_path / "data.phy", sequences)
        (tmp_path / "tree.nwk").write_text(newick)
        options.setdefault("device", "cpu")
        return tree_log_likelihood(tmp_path / "data.phy", tmp_path / "tree.nwk", model, **options)

    return compute


def parsed(newick):
    return dendropy.Tree.get(data=newick, schema="newick")


def test_every_reference_row(data, device):
    assert check_rows(data, device) == 69


@pytest.mark.parametrize("name", simd.supported()[:-1])
def test_every_reference_row_on_narrower_vectors(data, with_simd, name):
    code = f"from phylo.reference_rows import check_rows; print(check_rows({str(data)!r}, 'cpu'))"
    assert int(with_simd(name, code)) == 69


@pytest.mark.parametrize("seed", range(12))
def test_random_data_match_the_textbook(likelihood, device, seed):
    generator = np.random.default_rng(seed)
    taxa, sites = [3, 4, 9, 17][seed % 4], [1, 31, 32, 33, 257, 600][seed // 2]
    alpha, categories, invariant = generator.uniform(0.3, 3), [2, 4, 5, 16][seed // 3], 0.3 * (seed % 3 == 0)
    rates, frequencies = generator.uniform(0.2, 5, 5), generator.dirichlet([3] * (20 if seed % 2 else 4))
    if seed % 2:
        model, exchange, codes = "WAG", parse_model("WAG").exchangeabilities, "BZJX-?"
    else:
        model = f"GTR{{{','.join(map(str, rates))}}}"
        exchange, codes = textbook.symmetric([*rates, 1]), "RYSWKMBDHVNU-?"
    model += f"+F{{{','.join(map(str, frequencies))}}}+I{{{invariant}}}+G{categories}{{{alpha}}}"
    tree = random_tree(taxa, 0.3, seed=seed)
    sequences = {
        name: "".join(
            generator.choice(list(codes)) if generator.random() < 0.05 else letter for letter in row
        )
        for name, row in evolve(tree, model, sites, seed=seed).items()
    }
    logs = textbook.site_logs(
        parsed(tree.newick()), sequences, exchange, frequencies, alpha, categories, invariant
    )

    # Messages are float32: each branch adds about 1e-7 to the log of each site.
    assert likelihood(sequences, tree.newick(), model, device=device) == pytest.approx(logs.sum(), rel=1e-6)


def test_a_category_that_trails_beyond_the_range_of_float32_can_still_win(likelihood, device):
    """The fast category leads through the variable taxa, and the slow one wins in the constant ones."""
    letters = "ACGT" * 15 + "A" * 540
    sequences = {f"t{n}": letter for n, letter in enumerate(letters)}
    newick = "(" * 599 + "t0:0.2" + "".join(f",t{n}:0.2):0.2" for n in range(1, 600)) + ";"
    tree = dendropy.Tree()
    node = tree.seed_node
    for n in reversed(range(600)):
        node.new_child(taxon=dendropy.Taxon(f"t{n}"), edge_length=0.2 * (n > 0))
        node = node.new_child(edge_length=0.2) if n else node
    expected = textbook.site_logs(tree, sequences, *JUKES_CANTOR, alpha=0.3, categories=2).sum()

    assert likelihood(sequences, newick, "JC+G2{0.3}", device=device) == pytest.approx(expected, rel=1e-6)


def test_the_shortest_branches_do_not_underflow(likelihood, device):
    newick = "(a:1e-8,b:1e-8,(c:1e-8,d:1e-8):1e-8);"
    sequences = {"a": "WE", "b": "CF", "c": "DI", "d": "PL"}
    model = parse_model("LG")
    expected = textbook.site_logs(parsed(newick), sequences, model.exchangeabilities, model.frequencies).sum()
    assert likelihood(sequences, newick, "LG", device=device) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "newick",
    [
        "((a:0.1,b:0.2):0.1,(c:0.1,d:0.4):0.2);",
        "(a:0.05,(b:0.2,(c:0.1,d:0.4):0.3):0.05):0.7;",
        "(a:0.1,b:0.2,c:0.1,d:0.4);",
        "(((a:0.1):0.1,b:0.2)95:0.3,c:0.1,d:0.4)root;",
    ],
    ids=["rooted", "rooted at a tip", "polytomy", "labels and a single child"],
)
def test_trees_of_any_shape(likelihood, newick):
    expected = textbook.site_logs(parsed(newick), QUARTET, *JUKES_CANTOR).sum()
    assert likelihood(QUARTET, newick, "JC") == pytest.approx(expected, rel=1e-6)


def test_ascertainment_correction(likelihood, device):
    variable = {name: row[:2] + row[3:] for name, row in QUARTET.items()}
    logs = textbook.site_logs(parsed(QUARTET_TREE), variable, *JUKES_CANTOR, 0.5, 4)
    constant = textbook.site_logs(parsed(QUARTET_TREE), dict.fromkeys("abcd", "ACGT"), *JUKES_CANTOR, 0.5, 4)
    expected = (logs - np.log1p(-np.exp(constant).sum())).sum()
    assert likelihood(variable, QUARTET_TREE, "JC+G4{0.5}+ASC", device=device) == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("k80{3}", "GTR{1,3,1,1,3}+FQ"),
        ("TN{2,5}+FQ", "SYM{1,2,1,1,5}"),
        ("HKY{3}", f"GTR{{1,3,1,1,3}}+F{{{7 / 24},{8 / 24},{5 / 24},{4 / 24}}}"),
        ("JC+G{0.4}", "JC + G4{0.4}"),
        ("TPM2{2,5}", "SYM{2,5,2,1,5}"),
        ("TPM3uf{2,5}", "GTR{2,5,1,2,5}"),
        ("TIM2{2,5,7}", "GTR{2,5,2,1,7}"),
        ("TIM3e{2,5,7}", "SYM{2,5,1,2,7}"),
        ("TrN{2/4/10}+FE", "TNe{2,5}"),
        ("GTR{2/4/6/8/10/2}+FC", "GTR{1/2/3/4/5}"),
    ],
)
def test_two_ways_to_write_a_model(likelihood, short, long):
    assert likelihood(QUARTET, QUARTET_TREE, short) == pytest.approx(likelihood(QUARTET, QUARTET_TREE, long))


def test_a_paml_file_is_a_model(data):
    files = data / "phylo/alignments/ef2.phy", data / "phylo/likelihood/trees/ef2.nwk"
    from_file = tree_log_likelihood(*files, f"{data}/phylo/matrices/mtmam.dat+G4{{1}}", device="cpu")
    assert from_file == tree_log_likelihood(*files, "mtMam+G4{1}", device="cpu")


def test_threads_do_not_change_the_result(likelihood):
    tree = random_tree(12, seed=1)
    sequences = evolve(tree, "LG", 1500, seed=1)
    assert len({likelihood(sequences, tree.newick(), "LG+G4{1}", threads=n) for n in (1, 2, 5)}) == 1


@pytest.mark.parametrize(
    ("model", "newick", "message"),
    [
        ("GRT", QUARTET_TREE, "Did you mean 'GTR'"),
        ("JC+G4", QUARTET_TREE, "leaves values open"),
        ("JC+R4", QUARTET_TREE, "R4 is not supported"),
        ("JC+G4{0.5", QUARTET_TREE, "cannot be read"),
        ("JC+I{1.2}", QUARTET_TREE, "below 1"),
        ("HKY{1,2}", QUARTET_TREE, "takes 1 number"),
        ("HKY{0/0}", QUARTET_TREE, "rates are 0"),
        ("JC+G{1}+G{2}", QUARTET_TREE, "twice"),
        ("JC+ASC", QUARTET_TREE, "1 sites that are or may be constant"),
        ("LG", QUARTET_TREE, "looks like DNA"),
        ("JC", "((a,b),c,d);", "has no length"),
        ("JC", "((a:1,b:-1):1,c:1,d:1);", "has length -1"),
        ("JC", "(a:1,b:1,c:1);", "lacks the sequences 'd'"),
        ("JC", "(a:1,b:1,c:1,d:1,e:1);", "not in the alignment: 'e'"),
        ("JC", "((a:1,b:1):1,c:", "not valid NEWICK"),
        ("JC", QUARTET_TREE * 2, "holds 2 trees"),
    ],
)
def test_bad_input_is_named(likelihood, model, newick, message):
    with pytest.raises(InputError, match=message):
        likelihood(QUARTET, newick, model)
