"""What the published tagger is asked, and where the pipeline's answers are kept."""

from pathlib import Path

from tests.text.texts import MULTILINGUAL, ODD, PLAIN

TAGGER = "dslim/bert-base-NER"
ENTITY_FILE = Path(__file__).with_name("entity_references.json.xz")
NEWS = [
    "Ingrid Halvorsen left Statkraft in March and moved from Tromsø to São Paulo.",
    "🎉 The Bank of Ghana's governor met Kwabena Osei-Tutu at the United Nations in New York.",
    "Dr. O'Flaherty, an Irish chemist, cycled the Tour de France route with Zoë and Mehmet.",
    "Nokia and Siemens signed in Helsinki;\nthe European Commission has yet to agree.",
]
SHORT = NEWS + PLAIN[2:4] + MULTILINGUAL[:1] + ODD[2:3]
ASKED = [(SHORT, {"aggregation_strategy": strategy}) for strategy in ("none", "simple", "first", "average", "max")]
ASKED += [([" ".join(NEWS + PLAIN + NEWS[::-1] + PLAIN + NEWS)], {"aggregation_strategy": "first", "stride": 100})]
