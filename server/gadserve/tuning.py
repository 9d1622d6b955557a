"""The constants that shape which answer comes back, each with its reason.

Masses and values are natural logarithms. Limits on size and time are in `limits`.
"""

import math

# Segmentation.

# How many tokens back `auto` revises where no seam of the text comes sooner. Most losses show
# within a few words of their cause, and a stream lags by this much.
HORIZON = 32
# A mask that allows this share of the vocabulary is free text: only markup is banned there.
FREE_TEXT_SHARE = 0.8
# Bytes. Passages that begin alike for longer than this are alike enough to settle the id.
LONGEST_QUOTE_OPENING = 48

# The search.

# `exact` and `probabilities` default to this many budgets, since they cannot settle for less.
THOROUGH_BUDGETS = 16
# The share of a segment's budget that `auto` keeps for the endgame, in case no draw is accepted.
ENDGAME_SHARE = 0.6
# In the endgame an untried branch is expected to pay this share of the loss seen so far. With the
# whole of it, a branch that is better than the usual one would never be tried.
ENDGAME_LOSS_SHARE = 0.5
# A branch with less than this share of the known ends' mass would hardly ever be chosen.
ENDGAME_NEGLIGIBLE = math.log(0.02)
# A text that keeps a name which has failed is expected to do 20 times worse. It is not ruled out,
# since a later table or definition may cure it.
BLAME = 3.0
# At temperature 0, regrets this close are a tie: it is the noise of the logits' arithmetic.
REGRET_TIE = 1e-4
# `probabilities` leaves out a branch that can hold no more than this share.
NEGLIGIBLE_OPTION = 0.002

# Learned values. One that is too high costs a rejection, and one that is too low hides its branch.

# Added to every value, for the noise in what one search finds.
VALUE_MARGIN = 0.1
# The more tokens a position has, the likelier that one is far above its mean for some prompt. So
# the spread counts this many times the logarithm of their number, and at least once.
VALUE_SPREADS = 0.4
# The spread of this few contexts says little, so a value is no lower than the highest of them.
FEW_CONTEXTS = 8
# Two prompts may even share a fingerprint, so a value falls by only this share of the gap.
VALUE_FALL = 0.25
# A finding this many spreads above the mean, and as many nats more, refutes the earlier ones.
VALUE_SURPRISE = 3.0
# In lessons that pass a value by. The longest bounds the harm that a caller can do, and the cost
# of trying every branch again is spread over as many requests.
SHORTEST_VALUE_LIFE, LONGEST_VALUE_LIFE = 8, 1024
# The contexts whose evidence counts: enough for a spread, and few enough to follow the traffic.
RECENT_CONTEXTS = 32
# Fingerprints that agree to this many nats are one context, such as a prompt with another number.
SAME_CONTEXT = 0.25
# A prompt is novel if over a quarter of its fingerprint lies outside the range of those seen. The
# range is widened on each side by a fifth, and by the noise of the arithmetic.
NOVEL_SHARE, CONTEXT_SLACK, CONTEXT_NOISE = 0.25, 0.2, 0.05

# Conflicts and repairs.

# A value whose constraint left less than this of its mass is probed: the model meant another.
PROBED_MASS = math.log(0.5)
# Where no one segment of a value lost that much, those that kept less than this are probed.
NOTABLE_LOSS = math.log(0.9)
# A quote or a date for which the mask left less than this is forced, however near the one meant.
FORCED_VALUE = math.log(0.05)
# A judge must be this sure that the word meant implies an option, and of no other, for a synonym.
SYNONYM_SUPPORT = 0.5
# Numbers that pass a check are bent to fit if the model finds them this much less likely than
# those that failed it.
IMPLAUSIBLE_NUMBERS = math.log(4)
# Of a repaired query's letters and digits, this share must stand in the query meant, in order.
# Renaming a column or dropping a join leaves nearly all, and a new condition far fewer.
LEAST_SHARED_QUERY = 0.6

# Confidence.

# A logistic regression: its intercept, then a weight for each of `answer.confidence.Signs`. They
# are fitted on the first 80 cases of `loadtest.confidence`, with granite-4.0-350m. Those held too
# few lost masses and repairs to fit the fifth and the last, which are set.
CONFIDENCE_WEIGHTS = (-1.3, -1.17, -0.25, -0.12, -0.31, -0.1, -1.31, -0.5)
# The most for a value that is overruled, filled in or reported.
FLAGGED_CONFIDENCE = 0.1
