"""Pretrained-style models small enough for tests, saved as the hubs store them."""

import pytest

WORDS = ["good", "fine", "bad", "poor", "the", "film", "was"]


def tiny_bert(folder):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=12, **_TINY)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def tiny_vit(folder, family="ViT"):
    transformers = pytest.importorskip("transformers")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    config = getattr(transformers, f"{family}Config")(image_size=16, patch_size=8, **_TINY)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def tiny_timm(folder):
    timm = pytest.importorskip("timm")
    options = {"channels": [4, 4, 4, 8]}
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet", **options), folder, model_args=options, safe_serialization=True
    )
    return f"local-dir:{folder}"


_TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
