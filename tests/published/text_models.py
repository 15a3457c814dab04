"""The published text models that `make test-published` checks, and the kind of each."""

PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": "embedder",
    "sentence-transformers/all-mpnet-base-v2": "embedder",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "embedder",
    "intfloat/e5-small-v2": "embedder",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "reranker",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classifier",
    "google-bert/bert-base-uncased": "encoder",
    "FacebookAI/roberta-base": "encoder",
    "FacebookAI/xlm-roberta-base": "encoder",
    "answerdotai/ModernBERT-base": "encoder",
}
