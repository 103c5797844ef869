"""English words that are too common, in speech or in an agent's messages, to show where a text came from."""

_WORDS = """
a about above according across actually after again against all almost along already also although always am among an
and another any anyone anything are aren around as at away back based be because been before being below best better
between both but by can cannot certainly could couldn currently d did didn do does doesn doing don done down due during
each either else enough especially etc even ever every everyone everything few finally first following for from further
given good great had has hasn have haven having he hello hence her here hers hi him his how however i if in including
indeed instead into is isn it its itself just last later least less let like likely ll m many may maybe me meanwhile
might more most much must my near need needed needs neither never new next no none nor not nothing now of off often oh ok
okay old on once one only onto or other others otherwise our ours out over overall own per perhaps please previous rather
re really s same second several shall she should since so some someone something soon sorry specific specifically still
such sure t than thank thanks that the their them then there therefore these they third this those though three through
thus to today together too two under unfortunately unless until up upon us ve very via was wasn we well were what when
where whether which while who whom whose why will with within without won would yes yet you your yours

add added ask asked call called check checked come complete completed confirm confirmed continue create created ensure
find found get give go going got help keep know look made make note proceed provide provided read review run said say see
seems send sent set show start take tell think try update updated use used using verify want work write

action agent ai answer assistant code conclusion content data description details error example false file final function
human id information input item list message name null number output page plan process question reason request response
result results status step steps success successful successfully summary system task terminate text time title tool total
true type user value way
"""

COMMON_WORDS = frozenset(_WORDS.split())
