"""ResNet-50 and BERT. At full size they have their published weights."""

import torch
import transformers

from bench import modules, torch_models
from bench.applications.application import Application, Calling, picture

SQUAD_BERT = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def resnet50(small: bool) -> Application:
    if small:
        model = torch_models.make_model("resnet50", small=True)
        return Application("two stages, 32x32", {"network": model}, (picture(3, 32, 32),))
    model = modules.make_module("resnet50", pretrained=True)
    return Application("224x224", {"network": model}, (picture(3, 224, 224),), is_pretrained=True)


def bert(small: bool) -> Application:
    kind = transformers.BertForQuestionAnswering
    if small:
        model = kind(kind.config_class(vocab_size=2000, **torch_models.SMALL_ENCODER))
        modules.disturb_neutral_parameters(model)
    else:
        model = kind.from_pretrained(SQUAD_BERT)
    places = torch.arange(32 if small else 384)[None]
    tokens = torch.randint(1000, model.config.vocab_size, places.shape)
    is_text, is_passage = places < 0.9 * places.numel(), places >= 16
    return Application(
        f"{'one layer' if small else 'BERT-large for SQuAD'}, {places.numel()} tokens",
        {"network": Calling(model, lambda model, *inputs: model(*inputs).to_tuple())},
        (tokens, is_text.long(), is_passage.long()),
        is_pretrained=not small,
    )
