# Every night: spanmill extract jobs/examples/extract-judgments.yaml
# Court judgments, as in s3://warehouse/judgments/type=civil/year=2026/part-0.parquet.
# `type` is also a column of the entities table, so the output's folders are named source_type=civil.
model: s3://warehouse/models/judgments
input: s3://warehouse/judgments
output: s3://warehouse/entities/judgments
id_column: case_number
text_column: body
keep: [court]
gpus: 1:4
