import gzip
import json

import bed_reader
import numpy as np
import pyarrow as pa
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from warploci.device import transfer
from warploci.device.select import download, use
from warploci.errors import InputError
from warploci.formats.cohort import load_cohort, save_cohort
from warploci.formats.genotype_files import read_genotypes
from warploci.formats.genotypes import Genotypes, marker_table
from warploci.formats.plink import write_plink
from warploci.formats.spool import spool
from warploci.genotypes.loading import load_rows

NAN = np.nan
VCF = """##fileformat=VCFv4.2
##contig=<ID=2A>
##FILTER=<ID=Low,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c
2A 5 rs1 A G . PASS . GT 0/1 1|1 ./.
2A 9 . C T,CA . Low . GT 1/2 2/2 0/.
2A 11 . C . . . . GT 0/0 0/0 0/0
2A 12 x C T . . . GT 1 0/0/0/1 .
2A 15 y C T . . . GT:DS 0/1:0.75 0/0:. 1/1:2
""".replace(" ", "\t")


@pytest.mark.parametrize("samples", [1, 4, 7, 259])
def test_bed_equals_bed_reader(tmp_path, samples):
    dosages = np.random.default_rng(samples).choice([0, 1, 2, NAN], (samples, 1100))
    bed_reader.to_bed(tmp_path / "a.bed", dosages)
    genotypes = read_genotypes(tmp_path / "a.bed")
    np.testing.assert_array_equal(genotypes.dosages(), dosages.T)
    save_cohort(tmp_path / "cohort", genotypes.subset(markers=slice(3, None, 2), samples=[0, samples - 1]))
    np.testing.assert_array_equal(
        load_cohort(tmp_path / "cohort").dosages(), dosages.T[3::2, sorted({0, samples - 1})]
    )


def test_a_short_bed_is_refused(tmp_path):
    bed_reader.to_bed(tmp_path / "a.bed", np.ones((9, 5)))
    (tmp_path / "a.bed").write_bytes((tmp_path / "a.bed").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"a\.bed: has 17 bytes, but the 5 markers and 9 samples"):
        read_genotypes(tmp_path / "a.bed")


def test_a_bed_needs_its_bim(tmp_path):
    (tmp_path / "a.bed").touch()
    with pytest.raises(InputError, match=r"has no a\.bim beside it"):
        read_genotypes(tmp_path / "a.bed")


def test_vcf(tmp_path):
    (tmp_path / "a.vcf").write_text(VCF)
    genotypes = read_genotypes(tmp_path / "a.vcf")
    assert genotypes.markers["marker"].tolist() == ["rs1", "2A:9:C:T", "2A:9:C:CA", "x", "y"]
    assert genotypes.markers["flagged"].tolist() == [False, True, True, False, False]
    expected = [[1, 2, NAN], [1, 0, NAN], [1, 2, NAN], [2, 0.5, NAN], [0.75, NAN, 2]]
    np.testing.assert_array_equal(genotypes.dosages(), expected)


@pytest.mark.parametrize("damage", ["gzip", "bgzip", "bgzip at a block's end", "text"])
def test_a_truncated_vcf_is_refused(tmp_path, damage):
    text = VCF + "".join(f"2A\t{n}\t.\tA\tG\t.\t.\t.\tGT\t0/1\t1/1\t0/0\n" for n in range(20, 9000))
    (tmp_path / "a.vcf").write_text(text)
    pysam.tabix_compress(str(tmp_path / "a.vcf"), str(tmp_path / "whole.gz"))
    blocks = (tmp_path / "whole.gz").read_bytes()
    cut = {"gzip": gzip.compress(text.encode())[:-900], "bgzip": blocks[:-900], "text": text[:-9].encode()}
    path = tmp_path / ("b.vcf" if damage == "text" else "b.vcf.gz")
    path.write_bytes(cut.get(damage, blocks[:-28]))
    with pytest.raises(InputError, match=r"b\.vcf.*truncated"):
        read_genotypes(path, spool_path=tmp_path / "spool")
    assert not (tmp_path / "spool").exists()


def test_a_spool_keeps_calls_and_then_dosages(tmp_path):
    batches = [[[0, 1, 2, NAN, 1], [2, 2, 0, 0, NAN]], [[0.123, 1, 1, NAN, 1]], [[0, 0, 1, 2, 2]]]
    batches = [np.array(batch, np.float32) for batch in batches]
    genotypes = Genotypes.whole(list("abcde"), marker_table(4), spool(batches, 5, tmp_path / "spool"), "")
    np.testing.assert_array_equal(
        genotypes.subset(markers=[3, 0, 2]).dosages(), np.vstack(batches)[[3, 0, 2]]
    )


@given(st.integers(1, 700), st.sampled_from([1, 3, 8]), st.floats(0, 1), st.integers(0, 99))
def test_a_spool_loses_no_digit(tmp_path_factory, samples, places, share, seed):
    random, shape = np.random.default_rng(seed), (9, samples)
    dosages = np.where(
        random.random(shape) < share,
        random.uniform(0, 2, shape).round(places),
        random.choice([0, 1, 2, NAN], shape),
    ).astype(np.float32)
    folder = tmp_path_factory.mktemp("spool")
    stores = spool(np.split(dosages, 3), samples, folder / "spool")
    save_cohort(
        folder / "cohort", Genotypes.whole(list(map(str, range(samples))), marker_table(9), stores, "")
    )
    np.testing.assert_array_equal(load_cohort(folder / "cohort").dosages(), dosages)


def test_a_cohort_of_version_1_still_opens(tmp_path):
    dosages = np.array([[0.25, NAN, 2], [1, 0.001, 0]], np.float32)
    frames = [pa.Codec("zstd").compress(row, asbytes=True) for row in dosages]
    offsets = np.cumsum([0, *map(len, frames)])
    (tmp_path / "converted").write_bytes(b"".join(frames) + offsets.astype("<i8").tobytes())
    path = str(tmp_path / "converted")
    facts = {
        "version": 1,
        "stores": [
            {"path": path, "offset": 0, "width": 1, "markers": 0, "hard_calls": True, "kind": "FileStore"},
            {"path": path, "index": int(offsets[-1]), "markers": 2, "samples": 3, "kind": "CompressedStore"},
        ],
        "samples": ["a", "c"],
        "columns": [0, 2],
        "stored_samples": 3,
        "source": "imputed.vcf",
        "unit": 1.0,
        "removed_samples": ["b"],
        "inheritance": {},
        "stored_sex": None,
    }
    table = pa.Table.from_pandas(marker_table(2).assign(row=[0, 1]), preserve_index=False)
    parquet.write_table(table.replace_schema_metadata({"warploci": json.dumps(facts)}), tmp_path / "cohort")
    np.testing.assert_array_equal(load_cohort(tmp_path / "cohort").dosages(), dosages[:, [0, 2]])


@pytest.mark.parametrize(
    ("rows", "coding", "expected", "unit"),
    [
        ("a 0 2\nb 1 NA", None, [[0, 1], [2, NAN]], 1),
        ("a 0 1\nb 1 -9", None, [[0, 2], [2, NAN]], 0.5),
        ("a 0.25 2\nb 1 .", "dosage", [[0.25, 1], [2, NAN]], 1),
        ("a -1 1\nb 0 NA", "centered", [[0, 1], [2, NAN]], 1),
        ("a AA t/t\nb GA Y", None, [[0, 1], [2, 1]], 1),
        ("a A B\nb H A", "letters", [[0, 1], [2, 0]], 1),
    ],
)
def test_table_codings(tmp_path, rows, coding, expected, unit):
    (tmp_path / "g.txt").write_text(f"line m1 m2\n{rows}\n")
    (tmp_path / "map.csv").write_text("Marker,Chr,cM\nm2,3H,1.5\nm1,1H,0\n")
    genotypes = read_genotypes(tmp_path / "g.txt", coding=coding, map=tmp_path / "map.csv")
    np.testing.assert_array_equal(genotypes.dosages(), expected)
    assert (genotypes.unit, genotypes.samples.tolist()) == (unit, ["a", "b"])
    assert genotypes.markers[["chromosome", "position"]].to_numpy().tolist() == [["1H", 0], ["3H", 1.5]]


@pytest.mark.parametrize(
    ("text", "sex"),
    [
        ("m1,Sample,m2\n0,a,2\n1,b,NA\n", [0, 0]),
        ("FID IID PAT MAT SEX PHENOTYPE m1 m2\nf a 0 0 2 -9 0 2\nf b 0 0 1 1 1 NA\n", [2, 1]),
    ],
)
def test_columns_that_are_not_markers(tmp_path, text, sex):
    (tmp_path / "g.txt").write_text(text)
    genotypes = read_genotypes(tmp_path / "g.txt")
    np.testing.assert_array_equal(genotypes.dosages(), [[0, 1], [2, NAN]])
    assert (genotypes.samples.tolist(), genotypes.sex.tolist()) == (["a", "b"], sex)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a 0 2\nb -1 1", "line 3, column 'm1': '-1' is not between 0 and 2"),
        ("a 0 x\nb 1 1", "line 2, column 'm2': 'x' is not a number"),
        ("a AC AA\nb GG AA", "column 'm1': has more than two alleles"),
        ('a 0 2\n"" 1 1', "line 3: the sample ID is empty"),
        ("a 0 2\na 1 1", "the sample 'a' is there twice"),
    ],
)
def test_a_bad_genotype_table_is_explained(tmp_path, rows, message):
    (tmp_path / "g.txt").write_text(f"line m1 m2\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_genotypes(tmp_path / "g.txt")


@pytest.mark.parametrize("samples", [1, 31, 32, 33, 1000, 70_000])
def test_any_markers_and_samples_of_a_bed_are_read(tmp_path, monkeypatch, device, samples):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 50_001)
    random = np.random.default_rng(samples)
    dosages = random.choice([0, 1, 2, np.nan], (60 if samples > 1000 else 2500, samples)).astype(np.float32)
    write_plink(tmp_path / "a.bed", Genotypes.from_array(dosages))
    whole = read_genotypes(tmp_path / "a.bed")
    for share in (0.02, 0.5, 0.99):
        rows, columns = (np.union1d(np.flatnonzero(random.random(n) < share), [n - 1]) for n in dosages.shape)
        for order in (rows, random.permutation(np.tile(rows, 2)), rows[:0]):
            found = whole.subset(markers=order, samples=columns).dosages()
            np.testing.assert_array_equal(found, dosages[order][:, columns])
        part = whole.subset(markers=random.permutation(rows), samples=columns)
        with use(device) as held:
            loaded = download(load_rows(part, np.arange(len(rows)), held))
        np.testing.assert_array_equal(loaded, part.read(slice(None)))
