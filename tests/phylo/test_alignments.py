import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warploci.errors import InputError
from warploci.formats.alignments import read_alignment
from warploci.phylo.problem import read_problem

SEQUENCES = {"Homo_sapie": "ACGTAC-TACGT", "Pan": "ACGTRCGTACGA", "Gorilla": "ACCTACGT?CGT"}
LAYOUTS = {
    "fasta": ">Homo_sapie a note\nACGTAC\n-TACGT\n\n>Pan\nacgtrcgtacga\n>Gorilla\nACCTAC GT?CGT",
    "relaxed": " 3 12\nHomo_sapie\tACGTAC-TACGT\nPan ACGTRC GTACGA\nGorilla ACCTACGT?CGT\n",
    "strict": "3 12\nHomo_sapieACGTAC-TACGT\nPan       ACGTRCGTACGA\nGorilla   ACCTACGT?CGT\n",
    "interleaved": "3 12\nHomo_sapie ACGTAC\nPan ACGTRC\nGorilla ACCTAC\n\n-TACGT\nGTACGA\nGT?CGT\n",
    "strict blocks": "3 12 I\nHomo_sapieACGTAC\nPan       ACGTRC\nGorilla   ACCTAC\n-TACGT\nGTACGA\nGT?CGT\n",
    "wrapped": "3 12\nHomo_sapie ACGTAC\n-TACGT\nPan ACGTRC\nGTACGA\nGorilla\nACCTACGT?CGT\n",
    "nexus": """#nexus
        begin data; dimensions ntax=3 nchar=12; format datatype=dna interleave gap=- missing=? matchchar=.;
        matrix
        Homo_sapie ACGTAC [a comment]
        'Pan'      ....{AG}.
        Gorilla    ..C...

        Homo_sapie -TACGT
        'Pan'      G....A
        Gorilla    G.?...
        ; end;
        begin mrbayes; lset nst=6; end;""",
}


def read(path):
    alignment = read_alignment(path)
    return {
        name: row.tobytes().decode() for name, row in zip(alignment.taxa, alignment.characters, strict=True)
    }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", ["plain", "windows", "gzip"])
def test_every_layout_gives_the_same_sequences(tmp_path, layout, saved):
    text = LAYOUTS[layout]
    content = {
        "plain": text.encode(),
        "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "gzip": gzip.compress(text.encode()),
    }
    (tmp_path / "data").write_bytes(content[saved])
    assert read(tmp_path / "data") == SEQUENCES


@given(st.integers(3, 6), st.integers(1, 40), st.integers(1, 40), st.booleans(), st.randoms())
def test_phylip_of_any_width(tmp_path_factory, taxa, sites, width, interleaved, random):
    sequences = {f"taxon{n}": "".join(random.choices("ACGT-", k=sites)) for n in range(taxa)}
    pieces = [
        (start, row, (name + " ") * (start == 0) + sequence[start : start + width])
        for row, (name, sequence) in enumerate(sequences.items())
        for start in range(0, sites, width)
    ]
    path = tmp_path_factory.mktemp("phylip") / "data"
    path.write_text(
        f"{taxa} {sites}\n" + "\n".join(p[2] for p in (sorted(pieces) if interleaved else pieces))
    )
    assert read(path) == sequences


def test_fasta_names_keep_their_blanks_where_the_first_word_repeats(tmp_path):
    (tmp_path / "data").write_text(">Homo sapiens\nAC\n>Homo erectus\nAG\n")
    assert list(read(tmp_path / "data")) == ["Homo sapiens", "Homo erectus"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an alignment"),
        (b"CLUSTAL W\n", "is not an alignment"),
        (b">a\nACGT\n>b\nACG\n>c\nACGT\n", "'b': has 3 sites where others have 4. Align"),
        (b">a\nACGT\n>a\nACGT\n>c\nACGT\n", "repeated names: 'a'"),
        (b">a\nACGT\n>b\nACGT\n", "takes 3"),
        (b">a\nACGT\n>b\nAC.T\n>c\nACGT\n", "'b', site 3: '.' is not a DNA code"),
        (">a\nACGT\n>b\nAC\N{EN DASH}T\n>c\nACGT\n".encode(), "is no residue"),
        (b"4 4\na ACGT\nb ACGT\nc ACGT\n", "there are 3 sequences"),
        (b"3 4\na ACGT\nb ACGT\nc AC", "'c' has 2 sites"),
        (LAYOUTS["nexus"][:250].encode(), "NEXUS"),
        (LAYOUTS["nexus"].replace("nchar=12", "nchar=14").encode(), "NEXUS"),
        (LAYOUTS["nexus"].replace("ntax=3", "ntax=4").encode(), "NEXUS"),
        (gzip.compress(LAYOUTS["fasta"].encode())[:-12], "truncated"),
    ],
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_problem(tmp_path / "data", None)
