# Glockner et al.: the predictor reads each unit alone, and its most confident reading is the answer.
model:
  method: BestSentence
  budget: 1
  sampler:  # the top unit, unless the query alone beats it
    class_path: SparseMAP
    init_args: {transition: 0.0, exact_budget: false}
  objective: null
  close_gaps: true
  # These are for the usual explainer, and this method has its own.
  shared_encoder: false
  position_bias: false
  priors: null
  sentence_weight: 0.0
