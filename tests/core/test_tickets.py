from dmfpeer.core.gossip.tickets import NO_TICKET, TICKET_LIFE_S, TicketOffice


def test_a_ticket_is_good_once_for_a_while_and_only_where_it_was_issued():
    office = TicketOffice(b"this run", 0)
    first, second = office.issue(5), office.issue(5)
    assert not TicketOffice(b"another ", 0).redeem(first, 6)
    assert not office.redeem(NO_TICKET, 6)
    assert office.redeem(first, 6)
    assert not office.redeem(first, 7)
    assert not office.redeem(second, 6 + TICKET_LIFE_S)


def test_a_spent_ticket_stays_spent_when_the_table_overflows(monkeypatch):
    monkeypatch.setattr("dmfpeer.core.gossip.tickets.MAX_SPENT_TICKETS", 10)
    office = TicketOffice(b"this run", 0)
    tickets = [office.issue(second) for second in range(50)]
    assert all(office.redeem(ticket, 50) for ticket in tickets)
    assert not any(office.redeem(ticket, 51) for ticket in tickets)
