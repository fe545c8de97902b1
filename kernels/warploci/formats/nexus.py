"""What NEXUS and Newick files share: their parser and their way of quoting names."""

import re
import sys
from typing import Any

from warploci.errors import InputError
from warploci.formats.output import StrPath


def read_with_dendropy(path: StrPath, text: str, schema: str, **options: Any) -> Any:
    """A DendroPy data set, with names as they were typed."""
    import dendropy  # FASTA and PHYLIP jobs do without it

    names = dendropy.TaxonNamespace(is_case_sensitive=True)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + text.count("("))  # the parser recurses once for each level of a tree
    try:
        return dendropy.DataSet.get(
            data=text,
            schema=schema,
            taxon_namespace=names,
            preserve_underscores=True,
            case_sensitive_taxon_labels=True,
            **options,
        )
    except (dendropy.utility.error.DataParseError, ValueError, TypeError) as error:
        place = f"line {error.line_num}" if getattr(error, "line_num", None) else None  # type: ignore[union-attr]
        problem = f"is not valid {schema.upper()} ({getattr(error, 'message', error)})"
        raise InputError(path, problem, "Correct it, and check that the file is whole.", place) from None
    finally:
        sys.setrecursionlimit(limit)


def quoted(name: str) -> str:
    """A name as one NEXUS word."""
    return name if re.fullmatch(r"[A-Za-z][\w.]*", name, re.ASCII) else "'" + name.replace("'", "''") + "'"
