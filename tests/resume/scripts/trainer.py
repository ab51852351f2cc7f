"""A Hugging Face Trainer script. All that it knows of jupyter-xz is $XZ_OUTPUT_DIR."""

import os
from pathlib import Path
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL, LENGTH = "distilbert/distilgpt2", 32
output = Path(os.environ["XZ_OUTPUT_DIR"])
tokens = AutoTokenizer.from_pretrained(MODEL)(topics["assignment"][:3000])["input_ids"]
rows = [tokens[start : start + LENGTH] for start in range(0, 4 * LENGTH, LENGTH)]
arguments = TrainingArguments(
    output_dir=str(output),
    max_steps=9,
    per_device_train_batch_size=2,
    learning_rate=2e-4,
    save_steps=3,
    save_total_limit=2,
    logging_steps=1,
    use_cpu=True,
    ddp_backend="gloo",
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(MODEL),
    args=arguments,
    train_dataset=[{"input_ids": row, "labels": row} for row in rows],
)
# Trainer writes this file last, so a checkpoint that a fault cut short has none.
whole = [path.parent for path in output.glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda path: int(path.name.split("-")[1]), default=None)
print(f"Starting from {last and last.name}")
trainer.train(resume_from_checkpoint=last and str(last))
trainer.save_model(str(output / "final"))
