from .encoding import baskets as baskets
from .encoding import read_baskets as read_baskets
from .mining import apriori as apriori
from .mining import itemsets as itemsets
from .posterior import rule_draws as rule_draws
from .redundancy import prune as prune
from .significance import credible as credible
from .suggestions import recommend as recommend
