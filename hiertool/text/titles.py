"""What people usually call things: the titles of columns, the keys of records, and the splits.

Each pattern matches a whole title, as `words` spells it.
"""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def words(title: str) -> str:
    """`ParentID`, `parent_id`, `dwc:parentID` and `Parent id (int)` are all `parent id`."""
    title = re.sub(
        r"(?<=\S)\s?[(\[].*[)\]]$|^[a-z]+:(?=[a-z])|@[a-z]{2}$", "", unicodedata.normalize("NFKC", title[:200])
    )
    title = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", title.casefold()))


NAME_TO_SPLIT = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset", "validationset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_in(name: str) -> str:
    """The split that a name such as `Train`, `seg_test` or `val2017` speaks of, or ""."""
    splits = {NAME_TO_SPLIT[word] for word in words(name).split() if word in NAME_TO_SPLIT}
    return splits.pop() if len(splits) == 1 else ""


PATH = re.compile(r"(image |img |relative |local )?(file ?)?(path|name|file)s?|image|img|photo|picture")
SPLIT = re.compile(r"(data ?)?(split|subset|partition|set)( name)?|usage|phase|train test( split)?")
SPLIT_FLAG = re.compile(r"(is train|(is |in |for )?(training|val(id|idation)?|test))( image| img| set)?")
GROUP = re.compile(
    r"(\w+ )?(group|seq|sequence|site|location|camera|event|patient|subject|lesion|observation) (id|uuid)|"
    r"(group|site|location|station|camera|camera trap|trap|deployment|seq|sequence|burst|event|encounter|visit|"
    r"session|video|patient|subject|participant|case|study|lesion|slide|specimen|individual|observation|plot|transect)"
    r"( ?(id|uuid|name|no|number|code|key))?"
)

ID = re.compile(
    r"(.* )?(ids?|[ug]?u?id|key|code|index|idx|no|nr|number|hash|slug|identifier)|"
    r"\w+code|(m|ws|wn|tax|taxon)id|unnamed \d+|"
)
NOTE = re.compile(
    r"(.* )?(notes?|comments?|remarks?|desc|description( \w\w)?|definition|summary|caption|count|total|size|"
    r"url|uri|link|href|"
    r"date|time|datetime|timestamp|year|month|created|updated|version|price|author|authority|authorship|photographer|"
    r"annotator|reviewer|owner|licen[cs]e|copyright|source|status|lat|latitude|lon|longitude|width|height|weight|"
    r"probability|confidence|score|synonyms?|aliases|alias|tags|icon|enabled?|active|meta|metadata|info|attributes)|"
    r"rank|level|tier|depth|(taxon|taxonomy) (rank|level)|top \d+|error|familiarity"
)

LINNAEAN = (
    *("domain", "superkingdom", "kingdom", "subkingdom", "phylum", "subphylum", "superclass", "class", "subclass"),
    *("infraclass", "superorder", "order", "suborder", "infraorder", "superfamily", "family", "subfamily", "tribe"),
    *("subtribe", "genus", "subgenus", "species", "specific epithet", "subspecies", "infraspecific epithet", "variety"),
)
NUMBERED_RANK = re.compile(r"(?:.* )?(?:level|lvl|l|tier|rank|depth|cat|category|group) (\d+)(?: name| label)?")
# The titles of a column of classes, the surest first.
LEAF = tuple(
    map(
        re.compile,
        (
            r"labels?|answer",
            r"(class|fine|true|leaf|pref) (label|name)|label (name|text)|fine (class|category)( name)?|"
            r"leaf|ground truth",
            r"species( name)?|(scientific|sci|latin|taxon) ?name|taxon|dx|diagnosis|breed",
            r"class|classes|target",
            r"(product|item|defect|article)( name)?",
            r"name|title|(.* )?(com|common|vernacular|english) ?name",
        ),
    )
)
RANK = re.compile(
    r"(\w+ )*(sub|super)?(category|categories|class|group|type|kind|family|label|department|division|section|segment)"
    rf"( name)?|(\w+ )?({'|'.join(LINNAEAN)})( name| \d)?|coarse|fine|parent( name)?"
)

PARENT = re.compile(r"(.* )?(parent\w*|broader|hypernym|super ?(category|class)|ancestry)( .*)?|pid|is a|source|from")
CHILD = re.compile(r"(child|node|target|to|narrower|hyponym)( id| name)?")
NAME = tuple(
    map(
        re.compile,
        (r"name", r"(scientific|sci|canonical) ?name", r"(pref )?label( name)?|title", r"(?!full ).*name|text|term"),
    )
)
CHILDREN = re.compile(
    r"child(ren|s)?( ids| nodes)?|kids|nodes|items|members|narrower|leaves|species|genera|"
    r"(sub ?)?(categories|classes|groups)|sub ?(category|class|group|types|tree|taxa|nodes)"
)
# A key that holds the whole list or tree, beside notes about it.
CONTENTS = re.compile(
    r"tree|root|taxonomy|hierarchy|ontology|categories|classes|labels|nodes|children|data|items|records|rows|results|"
    r"taxa|concepts|terms|images|samples|annotations"
)


def is_field(key: str) -> bool:
    """Whether a key is the usual name of an id or a note."""
    return bool(ID.fullmatch(words(key)) or NOTE.fullmatch(words(key)))


def preference(title: str, patterns: tuple[re.Pattern[str], ...]) -> int:
    """The place of the first pattern that a title matches; one past the last if it matches none."""
    return next((place for place, pattern in enumerate(patterns) if pattern.fullmatch(words(title))), len(patterns))
