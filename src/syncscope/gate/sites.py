from syncscope.gate.sync_sites import findings_of as findings_of
