"""PLINK 2, BGEN, large VCFs and cohorts in several files."""

import gzip
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from warploci.device.simd import supported
from warploci.errors import InputError
from warploci.formats import vcf_genotypes, vcf_text
from warploci.formats.cohort import load_cohort, save_cohort
from warploci.formats.genotype_files import read_genotypes
from warploci.formats.genotypes import Genotypes
from warploci.formats.plink import write_plink

bgen, pgenlib = pytest.importorskip("bgen"), pytest.importorskip("pgenlib")
needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="no plink2")
NAN, SAMPLES = np.nan, 70
HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##FILTER=<ID=Low,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"""


def write_vcf(path, records):
    """A record is ALT, FORMAT and the cells."""
    lines = [HEADER + "\t".join(f"s{n}" for n in range(len(records[0][2])))]
    for n, (alt, keys, cells) in enumerate(records, 1):
        lines.append(
            "\t".join(
                [
                    "1",
                    str(n),
                    f"rs{n}" if n % 3 else ".",
                    "A",
                    alt,
                    ".",
                    "." if n % 5 else "Low",
                    ".",
                    keys,
                    *cells,
                ]
            )
        )
    path.write_text("\n".join(lines) + "\n")
    return path


def random_records(alts, mark="/"):
    random, records = np.random.default_rng(1), []
    for alt in alts:
        calls = random.integers(0, alt.count(",") + 2, (SAMPLES, 2))
        records.append((alt, "GT", [f"{a}{mark}{b}" if random.random() > 0.1 else "./." for a, b in calls]))
    return records


def plink(folder, arguments):
    subprocess.run(
        ["plink2", "--threads", "1", *arguments.split()], cwd=folder, check=True, capture_output=True
    )


def exported(folder, arguments):
    """PLINK's copies of the allele that is not REF."""
    plink(folder, f"{arguments} --export A-transpose --out exported")
    return 2 - pd.read_table(folder / "exported.traw").iloc[:, 6:].to_numpy(float)


@needs_plink
@pytest.mark.parametrize(("mark", "options"), [("/", ""), ("|", "vzs")])
def test_pgen_calls_equal_their_vcf(tmp_path, mark, options):
    vcf = write_vcf(tmp_path / "a.vcf", random_records(["C", "C,G,T", "G", "*,T", "T"] * 3, mark))
    plink(tmp_path, f"--vcf a.vcf --make-pgen {options} --out a")
    found, expected = read_genotypes(tmp_path / "a.pgen"), read_genotypes(vcf)
    assert found.hard_calls
    assert found.samples.tolist() == expected.samples.tolist()
    pd.testing.assert_frame_equal(found.markers, expected.markers)
    save_cohort(tmp_path / "cohort", found.subset(markers=slice(None, None, -1)))
    np.testing.assert_array_equal(load_cohort(tmp_path / "cohort").dosages(), expected.dosages()[::-1])


@needs_plink
@pytest.mark.parametrize("version", ["bgen-1.1", "bgen-1.2 bits=8", "bgen-1.3"])
@pytest.mark.parametrize("dosages", ["", "dosage-freq=0.7"])
def test_pgen_and_bgen_equal_plinks_export(tmp_path, version, dosages):
    plink(tmp_path, f"--dummy {SAMPLES} 40 0.1 acgt {dosages} --seed 1 --make-pgen --out a")
    plink(tmp_path, f"--pfile a --export {version} ref-first --out b")
    pgen, found = read_genotypes(tmp_path / "a.pgen"), read_genotypes(tmp_path / "b.bgen")
    assert pgen.hard_calls == found.hard_calls == (not dosages)
    assert (found.samples.tolist(), found.sex.tolist()) == (pgen.samples.tolist(), [2] * SAMPLES)
    pd.testing.assert_frame_equal(found.markers.drop(columns="flagged"), pgen.markers)
    # PLINK prints four decimals at most, and holds dosages to 1/16384.
    np.testing.assert_allclose(pgen.dosages(), exported(tmp_path, "--pfile a"), atol=6e-5, rtol=0)
    expected = exported(tmp_path, "--bgen b.bgen ref-first --sample b.sample")
    np.testing.assert_allclose(found.dosages(), expected, atol=1e-4, rtol=0)


def test_bgen_of_any_ploidy_phase_and_alleles(tmp_path):
    with bgen.BgenWriter(tmp_path / "a.bgen", 3, samples=["a", "b", "c"], compression="zlib") as writer:
        mixed = np.array([2, 1, 2], np.uint8)
        writer.add_variant(
            "v", "x", "0X", 1, ["A", "C"], np.array([[0, 1, 0], [0, 1, NAN], [NAN] * 3]), mixed
        )
        phased = np.array([[0.2, 0.8, 1, 0], [0, 1, NAN, NAN], [0, 1, 0, 1]])
        writer.add_variant("v", "", "01", 2, ["A", "C"], phased, mixed, phased=True)
        writer.add_variant("", "", "1", 3, ["A", "C", "G"], np.eye(6)[[2, 3, 4]])  # CC, AG and CG
        writer.add_variant("", "four", "1", 4, ["A", "C"], np.eye(5)[[1, 2, 4]], 4)
    found = read_genotypes(tmp_path / "a.bgen")
    assert found.markers["marker"].tolist() == ["x", "v", "1:3:A:C", "1:3:A:G", "four"]
    assert found.markers["chromosome"].tolist() == ["X", "1", "1", "1", "1"]
    np.testing.assert_allclose(
        found.dosages(), [[1, 2, NAN], [0.8, 2, 2], [2, 0, 1], [0, 1, 1], [0.5, 1, 2]], 1e-6
    )


@needs_plink
@pytest.mark.parametrize(
    ("damaged", "cut", "opened", "message"),
    [
        ("a.pgen", 9, "a.pgen", "cannot be read"),
        ("a.psam", None, "a.pgen", "cannot be read.*belong"),
        ("a.pvar", None, "a.pgen", "cannot be read.*belong"),
        ("a.bgen", 9, "a.bgen", "truncated"),
        ("a.sample", None, "a.bgen", "lists 69 samples"),
    ],
)
def test_damage_is_refused(tmp_path, damaged, cut, opened, message):
    plink(tmp_path, f"--dummy {SAMPLES} 40 --make-pgen --export bgen-1.2 --out a")
    whole = (tmp_path / damaged).read_bytes()
    (tmp_path / damaged).write_bytes(whole[:-cut] if cut else b"".join(whole.splitlines(True)[:-1]))
    with pytest.raises(InputError, match=message):
        read_genotypes(tmp_path / opened)


def test_vcf_dosages_follow_the_ploidy(tmp_path):
    cells = ["1:0.9", "0/1:0.9", ".:1.5", "0/0/1/1:3"]
    found = read_genotypes(
        write_vcf(tmp_path / "a.vcf", [("C", "GT:DS", cells[:3]), ("C", "GT:DS", cells[3:] * 3)])
    )
    np.testing.assert_allclose(found.dosages(), [[1.8, 0.9, 1.5], [1.5] * 3], 1e-6)
    with pytest.raises(InputError, match="1:1: has a DS outside"):
        read_genotypes(write_vcf(tmp_path / "b.vcf", [("C", "GT:DS", ["0/1:2.5"])]))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_vcf_shortcut_equals_htslib(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(vcf_text, "_CHUNK", 100)
    records = random_records(["C", "C,G,T", "*,T", ",".join("C" * n for n in range(1, 13))] * 3, "|")
    records += [("C", "GT:DP", [f"{cell}:{n}{'0' * 7}" for n, cell in enumerate(records[0][2])])]
    records += [("C", "GT", ["1", "0/.", ".", "0/1", "0"] * 14), (".", "GT", ["0/0"] * SAMPLES), records[0]]
    imputed = [
        "0/1:7:0.731",
        "1|1:.:2.01",
        "./.:3:.",
        "1:12:0.9",
        "0/0:5:2.5e-03",
        ".:1:1.5",
        "0/0",
        "0/0:1:0",
        "0/0:4",
        "0|1:1:1",
    ]
    records[-3:-3] = [("C", "GT:DP:DS", imputed * 7), ("C", "GT:DS:DP", ["0/1:.5:3"] * SAMPLES)]
    text = write_vcf(tmp_path / "a.vcf", records).read_text().replace("\n", ending).rstrip()
    (path := tmp_path / "a.vcf.gz").write_bytes(gzip.compress(text.encode()))
    expected = read_genotypes(path)
    found = vcf_text.read_plain_vcf(path, expected.samples.tolist(), tmp_path / "spool")
    pd.testing.assert_frame_equal(found.markers, expected.markers)
    np.testing.assert_array_equal(found.dosages(), expected.dosages())


@pytest.mark.parametrize("layout", ["GT:DS", "GT:DS:GP", "GT:HDS:DS"])
def test_the_vcf_shortcut_reads_dosages_of_any_length(tmp_path, layout):
    random = np.random.default_rng(3)
    written = [[f"{x:.{random.integers(9)}f}" for x in row] for row in random.uniform(0, 2, (30, SAMPLES))]
    cell = layout.replace("GT", "0|1").replace("HDS", "0.1,1").replace("GP", "0,1,0").replace("DS", "{}")
    path = write_vcf(tmp_path / "a.vcf", [("C", layout, list(map(cell.format, row))) for row in written])
    found = vcf_text.read_plain_vcf(path, list(map(str, range(SAMPLES))), tmp_path / "spool")
    np.testing.assert_array_equal(found.dosages(), np.array(written, float).astype(np.float32))


@pytest.mark.parametrize(
    ("cell", "expected"), [("0/0/0/1", 0.5), ("0/2", None), ("0/x", None), ("0/1\n", None)]
)
def test_the_vcf_shortcut_hands_on_the_unusual(tmp_path, monkeypatch, cell, expected):
    monkeypatch.setattr(vcf_genotypes, "_SHORTCUT_BYTES", 0)
    path = write_vcf(
        tmp_path / "a.vcf", [*random_records(["C"]), ("C", "GT", [cell] + ["0/0"] * (SAMPLES - 1))]
    )
    if expected is not None:
        assert read_genotypes(path).dosages()[1, 0] == expected
    else:
        with pytest.raises(InputError, match=r"a\.vcf"):
            read_genotypes(path)


@pytest.mark.parametrize("name", supported()[:-1])
def test_the_vcf_shortcut_on_every_instruction_set(tmp_path, with_simd, name):
    records = [
        *random_records(["C", "C,G"]),
        ("C", "GT:DP:DS", [f"0/1:{'0' * n}1:{n / 64}" for n in range(SAMPLES)]),
    ]
    path = write_vcf(tmp_path / "a.vcf", records)
    code = f"""from warploci.formats.vcf_text import read_plain_vcf
found = read_plain_vcf({str(path)!r}, list(range({SAMPLES})), {str(tmp_path / "spool")!r})
print(found.dosages().tolist())"""
    assert with_simd(name, code).strip() == str(read_genotypes(path).dosages().tolist())


def test_a_vcf_that_lost_a_sample_name_is_refused(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", random_records(["C"]))
    path.write_text(path.read_text().replace("s3\t", ""))
    with pytest.raises(InputError, match="calls for 70 samples, but its header names 69"):
        read_genotypes(path)


@pytest.fixture
def parts(tmp_path):
    """Chromosomes 1, 2 and 10, each with the samples in its own order."""
    random, ids = np.random.default_rng(2), np.array([f"s{n}" for n in range(SAMPLES)])
    dosages = random.choice([0, 1, 2, NAN], (3, 4, SAMPLES))
    for n, chromosome in enumerate(["1", "2", "10"]):
        order = random.permutation(SAMPLES) if n else slice(None)
        markers = pd.DataFrame({"chromosome": [chromosome] * 4})
        write_plink(
            tmp_path / f"c{chromosome}.bed", Genotypes.from_array(dosages[n][:, order], ids[order], markers)
        )
    return dosages.reshape(-1, SAMPLES)


@pytest.mark.parametrize("pattern", ["c{chromosome}.bed", "c*.bed"])
def test_a_pattern_joins_chromosomes(tmp_path, parts, pattern):
    found = read_genotypes(tmp_path / pattern)
    assert found.markers["chromosome"].unique().tolist() == ["1", "2", "10"]
    np.testing.assert_array_equal(found.subset(samples=slice(3, None)).dosages(), parts[:, 3:])


def test_calls_and_dosages_mix(tmp_path, parts):
    table = pd.DataFrame({"id": [f"s{n}" for n in range(SAMPLES)], "m": np.arange(SAMPLES) / 64})
    table[::-1].to_csv(tmp_path / "t.csv", index=False)
    paths = [tmp_path / name for name in ("c1.bed", "t.csv", "c2.bed")]
    save_cohort(tmp_path / "cohort", read_genotypes(paths, spool_path=tmp_path / "spool"))
    np.testing.assert_array_equal(
        load_cohort(tmp_path / "cohort").dosages(), [*parts[:4], table["m"], *parts[4:8]]
    )


def test_parts_must_belong_together(tmp_path, parts):
    with pytest.raises(InputError, match=r"c1\.bed: is listed twice"):
        read_genotypes([tmp_path / "c*.bed", tmp_path / "c1.bed"])
    (tmp_path / "c2.fam").write_text((tmp_path / "c2.fam").read_text().replace("s7\t", "other\t"))
    with pytest.raises(InputError, match=r"c2\.bed: does not have the same samples.*'other', 's7'"):
        read_genotypes(tmp_path / "c*.bed")
