// Reads Cayenne LPP from ChirpStack's uplinks. Each value is a field named after its type and channel, such as `temp_3`.

// For each type: its name, the bytes of a number, whether that is signed, and what each of its numbers is divided by.
fn describe(type) {
    switch type {
        0 => ["digital_in", 1, false, #{ "": 1 }],
        1 => ["digital_out", 1, false, #{ "": 1 }],
        2 => ["analog_in", 2, true, #{ "": 100 }],
        3 => ["analog_out", 2, true, #{ "": 100 }],
        101 => ["lux", 2, false, #{ "": 1 }],
        102 => ["presence", 1, false, #{ "": 1 }],
        103 => ["temp", 2, true, #{ "": 10 }],
        104 => ["humidity", 1, false, #{ "": 2 }],
        113 => ["acceleration", 2, true, #{ ".x": 1000, ".y": 1000, ".z": 1000 }],
        115 => ["hpa", 2, false, #{ "": 10 }],
        134 => ["rotation", 2, true, #{ ".x": 100, ".y": 100, ".z": 100 }],
        136 => ["gps", 3, true, #{ ".lat": 10000, ".lon": 10000, ".metres": 100 }],
        _ => throw `type ${type} is not one of Cayenne LPP`,
    }
}

fn read_lpp(bytes) {
    let fields = #{};
    let at = 0;
    while at < bytes.len() {
        let channel = u8(bytes, at);
        if at + 1 == bytes.len() {
            throw "the payload is cut short";
        }
        let layout = describe(u8(bytes, at + 1));
        at += 2;
        // A map's keys are in alphabetical order, and so are the numbers of each type.
        for suffix in layout[3].keys() {
            let number = switch layout[1] {
                1 => u8(bytes, at),
                2 => if layout[2] { i16be(bytes, at) } else { u16be(bytes, at) },
                3 => i24be(bytes, at),
            };
            if number == () {
                throw "the payload is cut short";
            }
            fields[`${layout[0]}_${channel}${suffix}`] = number.to_float() / layout[3][suffix];
            at += layout[1];
        }
    }
    fields
}

// For a device that publishes the bytes themselves, `read_lpp(payload)` is all that this needs.
fn decode(payload) {
    let uplink = parse_json(payload.as_string());
    let bytes = base64(uplink.data ?? "");
    if bytes == () {
        throw "`data` is not base64";
    }
    // An uplink may have nothing but commands for the network.
    if !bytes.is_empty() {
        read_lpp(bytes)
    }
}
