"""The texts that the reference outputs were computed on. None of them is among the converter's own samples."""

PLAIN = [
    "a cat",
    "A dog is chasing a red ball down the hill.",
    "What is the capital of Australia?",
    "Canberra was chosen as the capital in 1908, as a compromise between Sydney and Melbourne.",
    "how do i get red wine out of a carpet",
    "Blot the stain with cold water, cover it with salt, and vacuum once it is dry.",
    "The central bank left interest rates unchanged on Thursday.",
    "I loved every minute of it.",
    "Dull, slow and far too long.",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
    "Please find the signed contract attached.",
    "The midfielder scored twice in the second half.",
    "Preheat the oven to 180 degrees and butter a round tin.",
    "A mutex must be released by the thread that holds it.",
    "She plays the cello in a string quartet.",
    "cheap flights to lisbon in may",
    "Take one tablet twice a day, with food.",
    "The glacier has retreated by two kilometres since records began.",
    "My order arrived late, but the shop refunded the postage.",
    "Children are building a sandcastle on the beach.",
]
MULTILINGUAL = [
    "Der Zug nach München fällt heute leider aus.",
    "Où se trouve la bibliothèque la plus proche ?",
    "Mañana iremos al mercado a comprar piña.",
    "Кошка спит на подоконнике.",
    "今天下午可能会下雨。",
    "東京で友達とラーメンを食べました。",
    "오늘 회의는 세 시에 시작합니다.",
    "الطقس جميل في الربيع",
    "Η θάλασσα είναι ήρεμη σήμερα.",  # noqa: RUF001
    "ฉันชอบกินมะม่วง",
]
ODD = [
    "",
    "   ",
    "party time 🎉🎉 👩‍👩‍👧",
    "before\x00after",
    "one [SEP] two [CLS] [MASK] [PAD] three",
    "<s>four</s> <pad> five <mask> six",
    "  Leading space,\ttabs\r\nand line ends\n",
    "CAFÉ cafe\u0301 \ufb01ne \uff21\uff22\uff23",
    "x" * 150,
    "42",
    "def area(r): return 3.14 * r ** 2",
    "<p>Tom &amp; Jerry</p>",
]
LONG = [
    " ".join(PLAIN[:8]),
    " ".join(PLAIN),
    " ".join(PLAIN[::-1] + MULTILINGUAL + PLAIN * 2),
]

TEXTS = PLAIN + MULTILINGUAL + ODD + LONG

# For rerankers. The last three pairs are cut on one side, on the other, and on both.
QUERIES = [PLAIN[2], PLAIN[4]] * 21 + [PLAIN[15], LONG[1], LONG[1]]
PASSAGES = [*TEXTS[:-3], LONG[2], PLAIN[3], LONG[1] + " " + LONG[0]]
