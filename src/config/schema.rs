//! The JSON Schema of the settings file, in draft 7, which every Helm reads.

use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{Schema, json_schema};
use serde_json::{Map, Value as Json, json};

use super::conflicts;
use super::settings::Settings;

pub fn schema() -> Schema {
    let draft = SchemaSettings::draft07().with(|draft| draft.inline_subschemas = true);
    let mut schema = draft.into_generator().into_root_schema_for::<Settings>();
    if let Some(Json::Object(queue)) = schema.pointer_mut("/properties/queues/additionalProperties") {
        queue.insert("dependencies".to_owned(), conflicts::schema());
    }
    let mut definitions = Map::new();
    transform_subschemas(&mut |part: &mut Schema| share(part, &mut definitions), &mut schema);
    schema.insert("definitions".to_owned(), definitions.into());
    schema
}

/// Moves each shape that has a title to `definitions`. A variation of one stays where it is.
fn share(schema: &mut Schema, definitions: &mut Map<String, Json>) {
    flatten_option(schema);
    transform_subschemas(&mut |part: &mut Schema| share(part, definitions), schema);
    let rules = schema.get_mut("dependencies").and_then(Json::as_object_mut);
    for rule in rules.into_iter().flat_map(Map::values_mut).flat_map(<&mut Schema>::try_from) {
        share(rule, definitions);
    }

    let Some(Json::String(title)) = schema.remove("title") else { return };
    let description = schema.remove("description");
    if definitions.entry(&title).or_insert_with(|| schema.clone().into()) == schema.as_value() {
        *schema = json_schema!({"$ref": format!("#/definitions/{title}")});
    }
    schema.ensure_object().extend(description.map(|text| ("description".to_owned(), text)));
}

/// schemars writes an optional value that has an `if` as "any of it and null". Helm would then add
/// "want null" to every error within it.
fn flatten_option(schema: &mut Schema) {
    let Some([Json::Object(value), null]) = schema.get("anyOf").and_then(Json::as_array).map(Vec::as_slice)
    else {
        return;
    };
    if *null == json!({"type": "null"}) {
        let mut flat = value.clone();
        let mut types = match flat.remove("type") {
            Some(Json::Array(types)) => types,
            one => Vec::from_iter(one),
        };
        types.push("null".into());
        flat.insert("type".to_owned(), types.into());
        schema.remove("anyOf");
        flat.append(schema.ensure_object());
        *schema = flat.into();
    }
}
