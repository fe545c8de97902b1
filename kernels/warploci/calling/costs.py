"""What mapping and calling cost, by the bytes of the compressed reads."""

from warploci.device.costs import Ceiling, Cost

PAIR_HMM = Ceiling("the Pair-HMM", 1e9, 2e10)
_CALLING = Ceiling("reading and assembling", 4e7)
_MAPPING = Ceiling("mapping", 3e6)
_PICTURES = Ceiling("pictures", 1.5, is_serial=True)


def of_mapping(fastq_bytes: float, genome: float) -> Cost:
    """The index, and a sorting buffer a thread."""
    return Cost({_MAPPING: fastq_bytes}, 3 * genome, min(4 * fastq_bytes, 6e8))


def of_calling(file_bytes: float, samples: int) -> Cost:
    """Each thread holds a window of all samples, and many wait for the interpreter."""
    operations = {PAIR_HMM: file_bytes, _CALLING: file_bytes, _PICTURES: 1}
    return Cost(
        operations,
        min(6e6 * samples, 20 * file_bytes),
        min(4 * file_bytes, 1.5e8),
        min(8, max(4, 128 // samples)),
    )


def of_joining(file_bytes: float, samples: int) -> Cost:
    return Cost(
        {_CALLING: file_bytes / 50, _PICTURES: 1}, min(6e6 * samples, 20 * file_bytes), most_threads=1
    )
