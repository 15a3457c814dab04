"""Made-up texts."""

import numpy as np

SENTENCE = "Which trains run from the airport to the city after midnight?"

# Each is one token in the usual vocabularies, so a text's words are its tokens, besides the special ones.
_WORDS = (
    "the of and to in is for with on from time people water city school house book music game road light "
    "small old new good long make take find read work play open live"
)

# Questions, each with a passage that answers it.
_ANSWERED = (
    (
        "how long to boil an egg",
        "Lower the egg into simmering water: six minutes leaves the yolk runny, and ten sets it.",
    ),
    (
        "Why is the sky blue?",
        "Air scatters short wavelengths of sunlight far more than long ones, so blue reaches us from all sides.",
    ),
    (
        "reset router password",
        "Hold the recessed button on the back for ten seconds, then sign in with the details printed on the label.",
    ),
    (
        "Can my landlord keep the deposit?",
        "The deposit shall be returned within thirty (30) days, less the cost of any damage beyond ordinary wear.",
    ),
    (
        "symptoms of iron deficiency",
        "Patients report fatigue and breathlessness; serum ferritin below 15 ng/mL confirms the diagnosis.",
    ),
    (
        "python sort dict by value",
        "Use sorted(scores.items(), key=lambda pair: pair[1], reverse=True), which returns a list of tuples.",
    ),
    (
        "¿A qué hora sale el último tren?",
        "El último tren hacia Valencia sale a las 22:40, salvo los domingos y festivos.",
    ),
    ("Q3 revenue", "Third-quarter sales rose 4.7% to $1.28bn, although a weaker euro trimmed the operating margin."),
)

_OTHERS = (
    "A woman is slicing an onion.",
    "Two dogs are running across a snowy field.",
    "The committee postponed its vote until the auditors had finished.",
    "Honestly the best film I have seen all year, warm and very funny.",
    "The battery died after two days and nobody answered my emails. Avoid!",
    "It was fine, I suppose, though not quite what the pictures promised.",
    "lol no way u actually said that 😂😂 #awkward",
    "stainless steel water bottle 750ml, BPA-free",
    "Die Brücke bleibt wegen Bauarbeiten bis Ende März gesperrt.",
    "Nous avons passé l'après-midi à chercher les clés du grenier.",
    "Завтра в городе ожидается сильный снегопад.",
    "图书馆周末几点开门?",
    "駅の近くに新しいパン屋ができました。",
    "أين أقرب صيدلية؟",
    "आज मौसम बहुत अच्छा है।",
    "Mvua imenyesha usiku kucha.",
    "SELECT name, COUNT(*) FROM orders WHERE total > 100 GROUP BY 1;",
    "https://example.com/a/b?id=42&lang=en",
    "ERROR 0x80070005 at 03:14:07\n\tretrying (2/5)",
    "yes",
    "",
    "?!?! ...",
    "3.14159 2.71828",
    "no no no no no no no no",
    "a [SEP] b </s> c\x00d",
    "🐈\u200d⬛ ☕ → ∞",
    "The town grew up around a ford, where drovers rested their cattle before the long climb to the moor. A stone "
    "bridge replaced it in the seventeenth century, and for two hundred years the tolls paid for a school, an "
    "almshouse and a clock that never kept good time. When the railway chose the next valley, trade fell away within "
    "a decade. The mills closed one after another, the young people left for the coast, and the market shrank to a "
    "few stalls. That neglect is why so much survives: nobody could afford to rebuild, and visitors now come to see "
    "the streets that poverty kept.",
)


def varied_texts(as_pairs: bool) -> list[str | tuple[str, str]]:
    """Prose, queries, code, other languages and some oddities. A reranker gets matching and unrelated pairs."""
    questions, passages = zip(*_ANSWERED, strict=True)
    if not as_pairs:
        return [*questions, *passages, *_OTHERS]
    return [*_ANSWERED, *((questions[index % len(questions)], text) for index, text in enumerate(_OTHERS))]


def random_text(generator: "np.random.Generator", words: int) -> str:
    return " ".join(generator.choice(_WORDS.split(), words))
