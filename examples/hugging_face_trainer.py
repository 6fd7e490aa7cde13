"""Fine-tune with the Hugging Face Trainer, and save a stock model that needs no head to predict.

python examples/hugging_face_trainer.py distilbert/distilbert-base-uncased texts.csv my-model
"""

import argparse

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, pipeline

from rs_lightning import ResponsibleHead

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on the Hub, or a folder")
parser.add_argument("table", help="a CSV file with the columns text and label")
parser.add_argument("output", help="the folder to save in")
parser.add_argument("--lr", type=float, default=5e-5)
parser.add_argument("--epochs", type=float, default=3)
options = parser.parse_args()

table = pd.read_csv(options.table, dtype=str, keep_default_na=False)
labels, classes = pd.factorize(table["label"], sort=True)
tokenizer = AutoTokenizer.from_pretrained(options.model)
tokens = tokenizer(list(table["text"]), truncation=True)["input_ids"]
examples = [{"input_ids": ids, "labels": int(label)} for ids, label in zip(tokens, labels, strict=True)]

torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(options.model, id2label=dict(enumerate(classes)))
# The head stays outside the model, since a stock model drops whatever it does not know on reloading.
head = ResponsibleHead(len(classes), iterations=4, prior=torch.tensor(labels).bincount())


def loss(outputs, labels, num_items_in_batch=None):
    head.to(outputs.logits.device).train(model.training)
    total = torch.nn.functional.cross_entropy(head(outputs.logits), labels, reduction="sum")
    return total / (len(labels) if num_items_in_batch is None else num_items_in_batch)


settings = TrainingArguments(
    options.output, learning_rate=options.lr, num_train_epochs=options.epochs, save_strategy="no", report_to="none"
)
trainer = Trainer(model, settings, train_dataset=examples, processing_class=tokenizer, compute_loss_func=loss)
trainer.train()

sample = list(table["text"].drop_duplicates()[:8])
with torch.no_grad():
    inputs = tokenizer(sample, padding=True, truncation=True, return_tensors="pt").to(model.device)
    with_head = head.for_prior(model.eval()(**inputs).logits, "uniform").softmax(1)
    last = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1]
    last.bias += head.bias_for("uniform")  # or "trained", or the counts that you expect
trainer.save_model()

classify = pipeline("text-classification", options.output, truncation=True)
for probabilities, reloaded in zip(with_head, classify(sample), strict=True):
    print(f"With the head: {classes[int(probabilities.argmax())]} {probabilities.max():.4f}. Reloaded: {reloaded}")
