# What the rules for searches work out from the config.

from warploci.digest import path_digest

SEARCHES = settings.get("searches", {})
DATABASES = {path_digest(search["database"]): search["database"] for search in SEARCHES.values()}
PREPARED_DATABASE = "results/searches/databases/{name}.arrow"


def search_options(name):
    return {
        key: value
        for key, value in SEARCHES[name].items()
        if key not in ("queries", "database", "pairwise", "shards")
    }


def search_files(name):
    search, database = SEARCHES[name], SEARCHES[name]["database"]
    if not database.endswith(".arrow"):
        database = PREPARED_DATABASE.format(name=path_digest(database))
    matrix = [search["matrix"]] if Path(search.get("matrix", "")).is_file() else []
    return {"queries": search["queries"], "database": database, "matrix": matrix}


def search_parts(name):
    shards = SEARCHES[name]["shards"]
    return [f"results/searches/parts/{name}/{n + 1}of{shards}.npz" for n in range(shards) if shards > 1]


def preparing_cost(wildcards):
    return cost_of(PLAN.preparing, DATABASES[wildcards.name])(wildcards)


for search_name, search in SEARCHES.items():
    if "matrix" in search:
        from warploci.align.scoring import load_scoring

        with plain_errors():
            load_scoring(search["matrix"], search.get("gap_open"), search.get("gap_extend"))
