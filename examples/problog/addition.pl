% The sum of two handwritten digits, or of two numbers that are lists of them:
%   --query "addition(a, b, Y)"
%   --query "multi_addition([a, b], [c, d], Y)"

nn(reader, [Image], Digit, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) :: digit(Image, Digit).

addition(Left, Right, Sum) :- multi_addition([Left], [Right], Sum).

multi_addition(Lefts, Rights, Sum) :-
    value(Lefts, Left, _),
    value(Rights, Right, _),
    Sum is Left + Right.

% value(Images, Value, Scale): the images spell Value, and Scale is 10 to their number.
value([], 0, 1).
value([Image | Images], Value, Scale) :-
    value(Images, Rest, Weight),
    digit(Image, Digit),
    Value is Digit * Weight + Rest,
    Scale is 10 * Weight.

query(addition(a, b, Y)).
