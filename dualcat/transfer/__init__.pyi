from .cat import Transfer as Transfer
from .cat import appraise as appraise
from .cat import greedy_over as greedy_over
from .guarded.transfer import GuardedTransfer as GuardedTransfer
from .learning.learner import Learning as Learning
from .rasf import risk_scores as risk_scores
