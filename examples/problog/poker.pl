% Two players each show two cards, and share a house card that no input shows.
% Its distribution is learnt from who wins.

:- use_module(library(lists)).

nn(card, [Photo], Rank, [jack, queen, king, ace]) :: rank(Photo, Rank).
t(1/4) :: house(jack); t(1/4) :: house(queen); t(1/4) :: house(king); t(1/4) :: house(ace).

height(jack, 1).
height(queen, 2).
height(king, 3).
height(ace, 4).

% A straight beats three of a kind, which beats a pair, which beats a high card.
score(Heights, Score) :- sort(Heights, Distinct), score(Distinct, Heights, Score).

score([Low, _, High], _, Score) :- High - Low =:= 2, Score is 30 + High.
score([Same], _, Score) :- Score is 20 + Same.
score([_, _], Heights, Score) :- select(Pair, Heights, Rest), member(Pair, Rest), Score is 10 + Pair.
score([Low, _, High], _, High) :- High - Low > 2.

hand(First, Second, House, Score) :-
    rank(First, A), height(A, X),
    rank(Second, B), height(B, Y),
    height(House, Z),
    score([X, Y, Z], Score).

result(Own, Other, win) :- Own > Other.
result(Own, Other, draw) :- Own =:= Other.
result(Own, Other, loss) :- Own < Other.

game([A, B], [C, D], Outcome) :-
    house(House),
    hand(A, B, House, Own),
    hand(C, D, House, Other),
    result(Own, Other, Outcome).

query(game([a, b], [c, d], Outcome)).
