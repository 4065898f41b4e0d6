# Every night: spanmill extract jobs/examples/extract-titles.yaml
# Product titles in daily partitions, as in s3://warehouse/titles/dt=2026-12-01/part-0.parquet.
model: s3://warehouse/models/titles
input: s3://warehouse/titles
output: s3://warehouse/entities/titles
id_column: sku
text_column: title
keep: [shop_id]
gpus: 1:8
expect_new: true
