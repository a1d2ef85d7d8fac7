% Two photographed coins, and a bent one that nobody sees. The bet is won if most show heads.

nn(face, [Photo], Side, [heads, tails]) :: shows(Photo, Side).
t(0.4) :: bent_shows_heads.

majority(Left, Right) :- shows(Left, heads), shows(Right, heads).
majority(Left, Right) :- bent_shows_heads, (shows(Left, heads) ; shows(Right, heads)).

bet(Left, Right, won) :- majority(Left, Right).
bet(Left, Right, lost) :- \+ majority(Left, Right).

query(bet(left, right, Result)).
