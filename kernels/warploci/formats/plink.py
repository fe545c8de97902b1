"""PLINK 1 file sets: .bed, .bim and .fam."""

from dataclasses import replace
from pathlib import Path

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, available_threads
from warploci.errors import InputError
from warploci.formats.file_sets import companions
from warploci.formats.genotypes import FileStore, Genotypes
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.packing import file_width
from warploci.formats.plink_text import read_samples, read_sites, split_sites
from warploci.formats.text import CUT_SHORT, read_errors

_MAGIC = b"\x6c\x1b\x01"


def read_plink(path: StrPath, sample_file: StrPath | None = None) -> Genotypes:
    """The file set of a .bed file. The effect allele is the .bim's fifth column."""
    bed, (bim, fam) = Path(path), companions(path, sample_file)
    (markers, alleles, real), (samples, sex) = split_sites(*read_sites(bim)), read_samples(fam)
    if (alleles > 1).any():
        remedy = "A .bed holds two alleles a marker: split it with bcftools norm -m-, or give a .pgen."
        raise InputError(bim, "lists several alleles in one column", remedy, f"marker {alleles.argmax() + 1}")
    with read_errors(bed), bed.open("rb") as file:
        magic = file.read(3)
    if magic != _MAGIC:
        raise InputError(
            bed, "is not a marker-major PLINK .bed file", "Write it again with plink --make-bed."
        )
    size, expected = bed.stat().st_size, 3 + len(alleles) * file_width(len(samples))
    if size != expected:
        problem = (
            f"has {size} bytes, but the {len(alleles)} markers and {len(samples)} samples beside it "
            f"need {expected}"
        )
        raise InputError(bed, problem, f"Check that the .bim and .fam belong to it. If so: {CUT_SHORT}")
    store = FileStore(str(bed), 3, file_width(len(samples)), len(alleles), True)
    return replace(Genotypes.whole(samples, markers, store, bed, sex=sex), rows=real)


def write_plink(path: StrPath, genotypes: Genotypes) -> None:
    """Write hard calls as `path` (.bed) with its .bim and .fam."""
    if not genotypes.hard_calls:
        raise ValueError("a .bed file cannot hold fractional dosages")
    bed, markers, (count, samples) = Path(path), genotypes.markers, genotypes.shape
    bim = markers.assign(centimorgans=0, position=markers["position"].fillna(0).astype(int))
    bim = bim.fillna({"effect_allele": "B", "other_allele": "A"})
    columns = ["chromosome", "marker", "centimorgans", "position", "effect_allele", "other_allele"]
    with atomic_path(bed) as partial, partial.open("wb") as file:
        bim[columns].to_csv(bed.with_suffix(".bim"), sep="\t", header=False, index=False)
        fam = "".join(
            f"{sample}\t{sample}\t0\t0\t{sex}\t-9\n"
            for sample, sex in zip(genotypes.samples, genotypes.sex, strict=True)
        )
        bed.with_suffix(".fam").write_text(fam, encoding="utf-8")
        file.write(_MAGIC)
        starts, device = range(0, count, 1024), Device(available_threads())
        for rows in map_batches(
            lambda start: genotypes.read(slice(start, start + 1024)), starts, device, label="Writing"
        ):
            rows[:, file_width(samples) - 1] &= 0xFF >> 2 * (-samples % 4)  # PLINK miscounts other padding
            file.write(rows[:, : file_width(samples)].tobytes())
