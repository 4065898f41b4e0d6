# spanmill train jobs/examples/train-judgments.yaml
# Whole judgments, cut into windows, with names inside places and stolen goods.
train: s3://warehouse/labels/judgments/train.jsonl
dev: s3://warehouse/labels/judgments/dev.jsonl
output: s3://warehouse/models/judgments
encoder: google-bert/bert-base-chinese
paradigm: crf
workers: 4
gpus_per_worker: 1
zero: 2
batch_size: 32
