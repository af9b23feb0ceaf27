const path = require("node:path");
let calls = 0;
exports.where = () => (calls++, path.basename(__dirname));
