"""Short texts of many kinds, on which to compare one precision with another. They have no labels.

They come from the templates here and from Python's language reference, and are the same each time.
"""

import math
import random
import re
from collections import Counter

from kiln_testing.models import hub

# Each is a list of alternatives, which may name other lists in braces.
PHRASES = {
    "first": "Maria|Daniel|Aiko|Tunde|Priya|Lars|Chloe|Omar|Grace|Mateo|Ingrid|Wei|Fatima|Paris",
    "last": "Okafor|Lindqvist|Tanaka|Brown|Fernandez|Kowalczyk|Nair|O'Neill|Haddad|Baker|van Dijk",
    "person": "{first} {last}|{first} {last}|{first}|Dr. {last}|{last}",
    "place": "Lisbon|Nairobi|New Zealand|Ohio|the Danube|Kyoto|Buenos Aires|Jordan|Mount Kenya"
    "|Leeds|South Korea|Lake Geneva|Washington|Tbilisi|the Sahara|Quebec",
    "group": "Siemens|the United Nations|Ajax|the {last} Foundation|Reuters|{last} & Sons|NATO"
    "|the University of Otago|Toyota|the Green Party|Apple|the Bank of England|Liverpool",
    "people": "German|Brazilian|Buddhist|Nigerian|Dutch|Victorian|Korean|European|Kurdish",
    "event": "the World Cup|the Olympics|Ramadan|the Tour de France|Wimbledon|the Cold War",
    "day": "on Monday|last week|in 1998|on 3 March|overnight|after a long delay|this spring",
    "news": "{person} joined {group} in {place} {day}.|{group} beat {group} 2-1 {day}."
    "|{person} told {group} that {people} exports to {place} fell {day}."
    "|Floods closed the road from {place} to {place}, {person} said."
    "|The {people} writer {person} moved to {place} during {event}."
    "|Shares of {group} rose 4% {day}, after talks with {person}."
    "|Did {person} meet {person} at {event}?|{person}, of {group}, will not return to {place}."
    "|A {people} court fined {group} {day}.|Flights to {place} are full because of {event}.",
    "work": "the film|this sequel|her debut|the second act|the script|the cast|the soundtrack"
    "|the ending|this documentary|the hotel|the meal|the battery|the novel|the service",
    "good": "moving|clever|warm|gripping|decent|charming|well made|funny|solid|fresh|watchable",
    "bad": "dull|clumsy|too long|predictable|cold|messy|forgettable|thin|noisy|overpriced|uneven",
    "plain": "quiet|long|familiar|strange|simple|old-fashioned|slow|dark|modest|different",
    "quality": "{good}|{bad}|{plain}",
    "very": "very|rather|a little|never|hardly|often|almost|surprisingly|not exactly|mostly",
    "verdict": "I would go again|I wanted my money back|we left early|see it anyway|nobody minded"
    "|it stays with you|I expected more|make of that what you will",
    "review": "{work} is {very} {quality}.|{work} is {good}, but {work} is {bad}."
    "|though {very} {bad}, {work} is {good}.|{quality}, {quality} and {very} {quality}"
    "|{work} was {quality}, and {verdict}.|{person} makes {work} feel {very} {quality}."
    "|not as {quality} as {work}, yet {verdict}.|if you like it {quality}, {work} will do.",
    "chore": "reset a router|cook brown rice|renew a passport|treat a sprained ankle|prune roses"
    "|file a tax return|tune a guitar|train for a marathon|remove rust|learn {people} history",
    "query": "how to {chore}|cheapest way to {chore} in {place}|who is {person}|{place} weather"
    "|{group} annual report|when is {event}|how long does it take to {chore}?|{place}",
    "foreign": "{person} wohnt seit drei Jahren in {place}.|Der Zug nach {place} fällt heute aus."
    "|{person} a acheté du pain avant de partir.|¿Cuánto cuesta un billete a {place}?"
    "|O mercado de {place} fecha cedo no inverno.|{person} вчера опоздал на работу."
    "|{person}は毎朝コーヒーを飲みます。|{place}的天气今天很好。|{person} يقرأ كتابا جديدا."
    "|{person} कल बाज़ार जाएगी।|{person} bugün çok yorgun.|{place}에 가고 싶어요 🙂",
}
QUESTIONS = ["what is {} {}", "how does {} affect {}", "{} {} in python", "when is a {} {}?"]


def written(kind: str, count: int) -> list[str]:
    """So many different texts, from the list of PHRASES that `kind` names."""
    chance = random.Random(kind)

    def expand(name: str) -> str:
        template = chance.choice(PHRASES[name].split("|"))
        return re.sub(r"{(\w+)}", lambda match: expand(match[1]), template)

    texts: dict[str, None] = {}
    while len(texts) < count:
        texts[expand(kind)] = None
    return list(texts)


def mixed(each: int) -> list[str]:
    """So many of each of five kinds: news, reviews, queries, other languages and a manual."""
    kinds = ("news", "review", "query", "foreign")
    return [text for kind in kinds for text in written(kind, each)] + hub.sentences()[:each]


def searches(count: int, passages: int) -> list[tuple[str, list[str]]]:
    """Queries, each with the passages that a search by keyword finds best, so that they compete."""
    words = {
        text: set(re.findall(r"[a-z]{4,}", text.lower()))
        for text in hub.sentences()
        if 40 < len(text) < 130
    }
    uses = Counter(word for found in words.values() for word in found)
    chance = random.Random(0)
    made: dict[str, list[str]] = {}
    for found in words.values():
        # Rarer words would leave one passage without a rival, and commoner ones have no subject.
        topical = sorted(word for word in found if passages <= uses[word] <= 50)
        if len(topical) < 2 or len(made) == count:
            continue
        keywords = chance.sample(topical, 2)
        scores = {
            text: sum(math.log(len(words) / uses[word]) for word in keywords if word in words[text])
            for text in words
        }
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:passages]
        made[chance.choice(QUESTIONS).format(*keywords)] = best
    return list(made.items())
