# The cells of the accuracy tables, the most wanted first. A `spec` is a job spec of `spanmill train`.
english: [cadec, genia]

cells:
  - {table: Defaults, name: default, sets: [weibo_v2, cail2021, ecommerce, jd_titles, cluener, cadec], spec: {}}
  - {table: Defaults, name: crf, sets: [ecommerce, cail2021, weibo_v2, jd_titles], spec: {paradigm: crf}}
  - table: Defaults
    name: crf, perturbed
    sets: [weibo_v2, ecommerce, cail2021, jd_titles]
    spec: &crf {paradigm: crf, perturbation: 0.3}
  - table: Defaults
    name: boundary-smoothing, perturbed
    sets: [weibo_v2, cail2021]
    spec: &smoothing {paradigm: boundary-smoothing, perturbation: 0.3, head: {threshold: 0.35}}
  - table: Defaults
    name: token scores, no cut-off
    sets: [ecommerce]
    spec: {head: {token_scores: true}, threshold: false}

  - {table: Span heads, name: global-pointer, sets: [cail2021], spec: {paradigm: global-pointer}}
  - {table: Span heads, name: w2ner, sets: [cadec], spec: {paradigm: w2ner}}
  - {table: Half of the labels removed, name: crf, sets: [ecommerce], labels: 0.5, spec: {paradigm: crf}}
  - table: Half of the labels removed
    name: negative sampling
    sets: [ecommerce]
    labels: 0.5
    spec: {paradigm: biaffine, head: {negative_rate: 0.35}}

  - {table: Other paradigms, name: bilstm-crf, sets: [weibo_v2], spec: {paradigm: bilstm-crf}}
  - {table: Other paradigms, name: idcnn-crf, sets: [weibo_v2], spec: {paradigm: idcnn-crf}}
  - {table: Other paradigms, name: lear, sets: [weibo_v2], spec: {paradigm: lear}}

  - {table: &tasks "Words, questions and tasks", name: crf, sets: [weibo_v2, cail2021], spec: {paradigm: crf}}
  - {table: *tasks, name: segment-crf, sets: [weibo_v2], spec: {paradigm: segment-crf}}
  - {table: *tasks, name: segment-mrc-crf, sets: [weibo_v2], spec: {paradigm: segment-mrc-crf}}
  - {table: *tasks, name: adversarial-mrc, sets: [weibo_v2], spec: {paradigm: adversarial-mrc, auxiliary: [cws_gsd]}}
  - {table: *tasks, name: mrc-crf, sets: [weibo_v2], spec: {paradigm: mrc-crf}}
  - table: *tasks
    name: mrc-crf, question first
    sets: [weibo_v2]
    spec: {paradigm: mrc-crf, head: {question_first: true}}
  - {table: *tasks, name: multi-task, sets: [weibo_v2], spec: {paradigm: multi-task, auxiliary: [cws_gsd]}}
  - {table: *tasks, name: multi-task-mrc, sets: [weibo_v2], spec: {paradigm: multi-task-mrc, auxiliary: [cws_gsd]}}

  - {table: Span heads, name: biaffine, sets: [weibo_v2, cail2021], spec: {paradigm: biaffine}}
  - {table: Span heads, name: boundary-smoothing, sets: [weibo_v2, cail2021], spec: {paradigm: boundary-smoothing}}
  - {table: Span heads, name: "biaffine, sigmoid", sets: [weibo_v2], spec: {paradigm: biaffine, head: {loss: sigmoid}}}
  - {table: Span heads, name: global-pointer, sets: [weibo_v2], spec: {paradigm: global-pointer}}
  - table: Span heads
    name: global-pointer, no relative position
    sets: [weibo_v2]
    spec: {paradigm: global-pointer, head: {relative_position: false}}

  - table: Defaults
    name: effort high
    sets: [weibo_v2, cail2021, ecommerce, jd_titles, cluener, cadec]
    spec: {effort: high}
  - {table: Defaults, name: "crf, effort high", sets: [weibo_v2, cail2021], spec: {paradigm: crf, effort: high}}
  - {table: Half of the labels removed, name: default, sets: [ecommerce], labels: 0.5, spec: {}}
  - {table: &unseen Sets that no default was tuned on, name: default, sets: [cmeee, genia], spec: {}}
  - {table: *unseen, name: "crf, perturbed", sets: [cmeee], spec: *crf}
  - {table: *unseen, name: "boundary-smoothing, perturbed", sets: [genia], spec: *smoothing}
  - {table: *unseen, name: crf, sets: [cmeee, genia], spec: {paradigm: crf}}

  - {table: *tasks, name: segment-crf, sets: [cail2021], spec: {paradigm: segment-crf}}
  - {table: *tasks, name: multi-task, sets: [cail2021], spec: {paradigm: multi-task, auxiliary: [weibo_v2]}}
  # Ten questions make batches a third the size, so three epochs are as many steps as the others take.
  - {table: *tasks, name: mrc-crf, sets: [cail2021], spec: {paradigm: mrc-crf, epochs: 3}}
  - {table: *tasks, name: segment-mrc-crf, sets: [cail2021], spec: {paradigm: segment-mrc-crf, epochs: 3}}
  - table: *tasks
    name: multi-task-mrc
    sets: [cail2021]
    spec: {paradigm: multi-task-mrc, auxiliary: [weibo_v2], epochs: 3}
  - table: *tasks
    name: adversarial-mrc
    sets: [cail2021]
    spec: {paradigm: adversarial-mrc, auxiliary: [weibo_v2], epochs: 3}

  - {table: &methods "One method left out", name: crf, sets: &small [weibo_v2, ecommerce], spec: {paradigm: crf}}
  - {table: *methods, name: no masking, sets: *small, spec: {paradigm: crf, masking: 0}}
  - {table: *methods, name: no layer-wise rates, sets: *small, spec: {paradigm: crf, layer_decay: 1}}
  - {table: *methods, name: no averaging, sets: *small, spec: {paradigm: crf, averaging: 0}}

  - {table: Other paradigms, name: lattice-lstm, sets: [weibo_v2], spec: {paradigm: lattice-lstm}}
  - {table: Other paradigms, name: bert-bilstm-crf, sets: [weibo_v2], spec: {paradigm: bert-bilstm-crf}}
  - {table: Other paradigms, name: gcn-crf, sets: [weibo_v2], spec: {paradigm: gcn-crf}}
  - {table: Other paradigms, name: mrc, sets: [weibo_v2], spec: {paradigm: mrc}}

  - table: Other paradigms
    name: bilstm-crf, no words
    sets: [weibo_v2]
    spec: {paradigm: bilstm-crf, layers: [spaces, bilstm]}
  # These two read vectors.txt in the working directory. docs/accuracy.md says what it holds.
  - table: Other paradigms
    name: lattice-lstm, word vectors
    sets: [weibo_v2]
    spec: {paradigm: lattice-lstm, layers: [spaces, {kind: lattice, vectors: vectors.txt}]}
  - table: Other paradigms
    name: bilstm-crf, word vectors
    sets: [weibo_v2]
    spec: {paradigm: bilstm-crf, layers: [spaces, {kind: words, vectors: vectors.txt}, bilstm]}

descriptions:
  weibo_v2:
    PER.NAM: 人名，姓名或昵称
    PER.NOM: 指人的普通名词，如妈妈、朋友
    ORG.NAM: 公司、团体或机构的名称
    ORG.NOM: 指机构的普通名词，如学校、公司
    LOC.NAM: 景点、建筑或地点的名称
    LOC.NOM: 指地点的普通名词，如房间、街头
    GPE.NAM: 国家、省份或城市的名称
    GPE.NOM: 指行政区的普通名词，如国家
  cail2021:
    NHCS: 犯罪嫌疑人
    NHVI: 受害人
    NCSM: 被盗货币
    NCGV: 物品价值
    NCSP: 盗窃获利
    NASI: 被盗物品
    NATS: 作案工具
    NT: 时间
    NS: 地点
    NO: 组织机构
