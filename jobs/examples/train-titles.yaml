# spanmill train jobs/examples/train-titles.yaml
# Product titles. The paradigm, the epochs and the rates are chosen from the data.
train: s3://warehouse/labels/titles/train.jsonl
dev: s3://warehouse/labels/titles/dev.jsonl
output: s3://warehouse/models/titles
encoder: google-bert/bert-base-chinese
workers: 1
gpus_per_worker: 1 # wait for the autoscaler, and never fall back to CPUs
